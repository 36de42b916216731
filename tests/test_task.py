import re
from importlib.resources import files

import pytest

from fedinspect.errors import InputError
from fedinspect.task import PRESETS, load_task

CLEAN = 'name = "t"\nclasses = ["head"]\n\n[[hazards]]\nname = "bare"\npresent = "head"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "task.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_task(tmp_path / "task.toml")

    return load


def test_a_file_saved_by_notepad(load):
    assert load("\ufeff" + CLEAN.replace("\n", "\r\n")) == load(CLEAN)


def test_a_site_adds_its_own_names(load):
    vocabulary = load(CLEAN).with_aliases(["Kopf=Head", "dog="]).vocabulary()
    assert vocabulary == {"head": 0, "kopf": 0, "dog": None}
    with pytest.raises(InputError, match="one of head"):
        load(CLEAN).with_aliases(["Kopf=hat"])


def test_a_setting_overrides_its_preset(load):
    training = load(CLEAN + '[training]\npreset = "thorough"\nrounds = 3').training
    assert (training.rounds, training.local_epochs) == (3, PRESETS["thorough"]["local_epochs"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "[training]\nround = 3", r"training\.round: unknown setting"),
        (CLEAN + "[prices]\ncall_fee = 0.02", r"prices\.call_fee"),
        (CLEAN.replace('present = "head"', 'present = "hat"'), "'hat', which is not in classes"),
        (CLEAN.replace('present = "head"', 'requires = "head"'), "need a subject"),
        (CLEAN.replace('["head"]', '["head", "Head"]'), "listed twice"),
        (CLEAN.replace('"t"', '"../t"'), "cannot be a name"),
        (CLEAN.replace('"t"', "“t”"), "not valid TOML.*line 1"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("x = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("template", ["heater", "checklist"])
def test_templates_show_the_true_defaults(load, template):
    folder = files("fedinspect_operator") / "templates"
    rules, settings = (
        (folder / f"{name}.toml").read_text("utf-8") for name in (template, "settings")
    )
    assert load(rules + re.sub(r"(?m)^# (?=\w+ = )", "", settings)) == load(rules)
    assert "gas engineer must confirm" in rules
