"""`fedinspect inspect`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedinspect_operator.commands.options import Json

app = Typer()


@app.command()
def inspect(
    model: Annotated[Path, Argument(metavar="MODEL.onnx")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of photos, or one photo.")],
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Save the photos with their boxes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Look for hazards in photos."""
    from fedinspect_inspector.inspection import (
        ADVICE_WORDS,
        VERDICT_WORDS,
        inspect_folder,
        load_detector,
    )
    from fedinspect_operator.terminal import plain, print_json, working

    detector = load_detector(model)
    with working("inspecting") as progress:
        photos, skipped = inspect_folder(detector, folder, draw, progress)
    if as_json:
        entries = [
            vars(photo)
            | {"boxes": [{"class": b.name, "xyxy": b.xyxy, "score": b.score} for b in photo.boxes]}
            for photo in photos
        ]
        print_json({"photos": entries, "skipped": skipped})
        return
    for photo in photos:
        seen = ", ".join(
            f"{n} {name}" for name, n in Counter(box.name for box in photo.boxes).items()
        )
        retake = ", ".join(ADVICE_WORDS[advice] for advice in photo.retake)
        line = f"{photo.file}: {photo.in_words()}" + (f" [{seen}]" if seen else "")
        print(plain(line + (f". Retake: {retake}" if retake else "")))
    for each in skipped:
        print(plain(f"{each.file}: NOT INSPECTED, {each.reason}"))
    verdicts = Counter(photo.verdict for photo in photos)
    counts = [f"{words}: {verdicts[verdict]}" for verdict, words in VERDICT_WORDS.items()]
    print(f"\n{'; '.join(counts)}; not inspected: {len(skipped)}")
