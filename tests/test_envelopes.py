from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedinspect_gateway.relay import whole_packet
from fedinspect_proto.enrolment import Invitation
from fedinspect_proto.envelopes import new_key, public_pem, seal
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.feedback import Batch

KEY = new_key()
PUBLIC = public_pem(KEY.public_key())
BATCH = Batch(task="t", device="d", records=())
ENVELOPE = BATCH.signed(KEY)


def test_a_signature_holds_for_one_key_and_one_purpose():
    assert Batch.verified(ENVELOPE, PUBLIC) == BATCH
    for forged in (BATCH.signed(new_key()), seal("receipt", BATCH.model_dump_json().encode(), KEY)):
        with pytest.raises(ProtocolError, match="wrong signature"):
            Batch.verified(forged, PUBLIC)


@given(st.integers(0, len(ENVELOPE) - 1), st.integers(1, 255))
def test_no_byte_can_change(position, flip):
    changed = bytearray(ENVELOPE)
    changed[position] ^= flip
    with pytest.raises(ProtocolError):
        Batch.verified(bytes(changed), PUBLIC)


@given(st.binary(max_size=200))
def test_noise_is_refused_cleanly(noise):
    with pytest.raises(ProtocolError):
        Batch.unverified(noise)
    with pytest.raises(ProtocolError):
        Invitation.decode(noise.decode("latin-1"))
    with suppress(ValueError):
        assert whole_packet(bytearray(noise)) <= len(noise)


def test_an_invitation_survives_being_wrapped_in_a_mail():
    invitation = Invitation(url="https://x", authority="pem", token="t", role="company", name="a")
    text = invitation.encoded()
    assert Invitation.decode(f" {text[:30]}\r\n{text[30:]}\n") == invitation


def test_mqtt_packets_are_framed_and_limited():
    packet = bytearray([0x30, 0x80, 0x01, *bytes(128)])
    assert [whole_packet(packet[:-1]), whole_packet(packet + b"next")] == [0, 131]
    with pytest.raises(ValueError, match="too large"):
        whole_packet(bytearray([0x30, 0xFF, 0xFF, 0x7F]))
