"""Label files as people really save them."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedinspect.errors import InputError
from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Duplicate
from fedinspect.task import Task, load_task
from samples import heater_task, lay_out, picture, voc

CLASSES = {"classes.txt": "heater\nflue\n"}
HEATER_ROW, FLUE_ROW = "0 .5 .5 .2 .2\n", "1 .5 .5 .2 .2\n"
MIDDLE = (80, 40, 120, 60)


@pytest.fixture
def read(tmp_path):
    return lambda files, **options: read_collection(
        lay_out(tmp_path, files), heater_task(), **options
    )


def boxes(collection):
    return {p.file: [(box.label, box.xyxy) for box in p.boxes] for p in collection.photos}


def reasons(collection):
    return {each.file: each.reason for each in collection.skipped}


def coco(images, annotations, categories=((0, "flue"), (3, "person"), (7, "heater"))):
    return json.dumps(
        {
            "images": [
                {"id": i, "file_name": name, "width": 200, "height": 100} for i, name in images
            ],
            "annotations": [
                {"image_id": i, "category_id": c, "bbox": b} for i, c, b in annotations
            ],
            "categories": [{"id": i, "name": name} for i, name in categories],
        }
    )


@pytest.mark.parametrize(
    ("size", "box"),
    [((100, 200), (70, 20, 90, 60)), ((200, 100), (20, 10, 60, 30)), ((0, 0), (70, 20, 90, 60))],
)
def test_boxes_end_up_on_the_upright_photo(read, size, box):
    collection = read({"a.jpg": picture(orientation=6), "a.xml": voc(size, ("flue", box))})
    assert (collection.photos[0].width, collection.photos[0].height) == (100, 200)
    assert boxes(collection) == {"a.jpg": [(1, (70, 20, 90, 60))]}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_turn_as_pillow_turns_the_pixels(read, orientation):
    mask = Image.new("L", (200, 100))
    mask.paste(255, (20, 10, 60, 30))
    mask.getexif()[0x0112] = orientation
    labels = voc((200, 100), ("flue", (20, 10, 60, 30)))
    collection = read({"a.jpg": picture(orientation=orientation), "a.xml": labels})
    assert boxes(collection) == {"a.jpg": [(1, ImageOps.exif_transpose(mask).getbbox())]}


def test_a_photo_scaled_after_labelling_scales_its_boxes_and_a_cropped_one_is_skipped(read):
    collection = read(
        {
            "a.jpg": picture(1),
            "a.xml": voc((400, 200), ("flue", (350.35, 20, 400, 60))),
            "b.jpg": picture(2),
            "b.xml": voc((300, 300), ("flue", (1, 2, 30, 40))),
        }
    )
    assert boxes(collection) == {"a.jpg": [(1, (175.175, 10, 200, 30))]}
    assert "300x300" in reasons(collection)["b.jpg"]


@pytest.mark.parametrize(
    ("photo", "label"),
    [
        ("IMG_1.JPG", "IMG_1.txt"),
        ("IMG_1.JPG", "img_1.TXT"),
        ("a.jpg.14.jpg", "a.jpg.14.txt"),
        ("a.jpg", "a.jpg.txt"),
        ("cat_images/images/a.jpg", "cat_images/labels/a.txt"),
        ("site photos/a.jpg", "export/obj_train_data/a.txt"),
        ("cafe\u0301.jpg", "caf\u00e9.txt"),
    ],
)
def test_photo_and_label_file_are_paired(read, photo, label):
    assert boxes(read(CLASSES | {photo: picture(), label: FLUE_ROW})) == {photo: [(1, MIDDLE)]}


@pytest.mark.parametrize(
    ("photos", "labels"),
    [
        ("images/{}", "labels/{}"),
        ("{}/images", "{}/labels"),
        ("raw/{}", "drawn/{}"),
        ("{}/x", "{}/y"),
    ],
)
def test_repeated_names_are_told_apart_by_folder(read, photos, labels):
    north, south = f"{photos.format('north')}/1.jpg", f"{photos.format('south')}/1.jpg"
    files = {north: picture(1), south: picture(2)}
    files |= {
        f"{labels.format('north')}/1.txt": HEATER_ROW,
        f"{labels.format('south')}/1.txt": FLUE_ROW,
    }
    assert boxes(read(CLASSES | files)) == {north: [(0, MIDDLE)], south: [(1, MIDDLE)]}


def test_labels_of_a_deleted_photo_do_not_go_to_a_namesake(read):
    files = {"images/north/2.jpg": picture(1), "labels/north/2.txt": FLUE_ROW}
    files |= {"images/south/1.jpg": picture(2), "labels/north/1.txt": HEATER_ROW}
    assert reasons(read(CLASSES | files)) == {"images/south/1.jpg": "it has no labels"}


def test_one_split_of_a_data_set_takes_only_its_own_labels(tmp_path):
    files = {f"images/train/{n}.jpg": picture(n) for n in (1, 2)} | {
        "data.yaml": "names: [heater, flue]"
    }
    files |= {"labels/train/1.txt": HEATER_ROW} | {
        f"labels/val/{n}.txt": HEATER_ROW + FLUE_ROW for n in (1, 2)
    }
    lay_out(tmp_path, files)
    for labels in ("labels", "labels/train"):
        collection = read_collection(
            tmp_path / "images/train", heater_task(), labels=tmp_path / labels
        )
        assert boxes(collection) == {"1.jpg": [(0, MIDDLE)]}
    assert boxes(read_collection(tmp_path, heater_task())) == {"images/train/1.jpg": [(0, MIDDLE)]}


def test_exports_that_disagree_are_not_chosen_between(read):
    files = {"a.jpg": picture(), "old/a.txt": HEATER_ROW, "new/a.txt": FLUE_ROW}
    assert "conflict" in reasons(read(CLASSES | files))["a.jpg"]


def test_coco_files_named_after_their_split(read):
    files = {"train/a.jpg": picture(1), "val/a.jpg": picture(2)}
    for split, category in (("train", 7), ("val", 0)):
        files[f"annotations/{split}.json"] = coco(
            [(1, "a.jpg")], [(1.0, category, [80, 40, 40, 20])]
        )
    assert boxes(read(files)) == {"train/a.jpg": [(0, MIDDLE)], "val/a.jpg": [(1, MIDDLE)]}


def test_a_label_file_that_fits_two_photos_goes_to_neither(read):
    files = {"a.jpg": picture(1), "a.png": picture(2), "a.txt": FLUE_ROW}
    collection = read(CLASSES | files)
    assert not collection.photos
    assert "could be for a.jpg or a.png" in reasons(collection)["a.png"]


@pytest.mark.parametrize(
    "listing",
    [
        {"classes.txt": "flue\nheater"},
        {"classes.txt": "\ufeffflue\t\r\n\r\nWater Heater\r\n\r\n"},
        {"obj.names": "FLUE\nwater_heater \n"},
        {"data.yaml": "nc: 2\nnames: [flue, 热水器]"},
        {"data.yaml": "names:\r\n\t1: heater\r\n\t0: flue\r\n"},
    ],
)
def test_classes_map_by_name(read, listing):
    rows = "\ufeff\r\n1\t.5\t.5  .2 .2 \r\n\r\n"
    assert boxes(read(listing | {"a.jpg": picture(), "a.txt": rows})) == {"a.jpg": [(0, MIDDLE)]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "boiler"}, r"a\.txt has the class 'boiler'.*\[aliases\]"),
        ({"classes.txt": "热水器".encode("gbk")}, r"classes\.txt is not UTF-8"),
        ({"classes.txt": "flue", "a.txt": HEATER_ROW + FLUE_ROW}, r"a\.txt, line 2: .*no class 1"),
        (CLASSES | {"a.txt": "0 100 50 40 20"}, "look like pixels"),
        (CLASSES | {"a.txt": ""}, "export is probably broken"),
        (CLASSES | {"data.yaml": "names: [flue, heater]"}, "list different classes"),
        (CLASSES | {"export.json": '{"images": ['}, r"cannot read the label file .*export\.json"),
        ({"data.yaml": "kpt_shape: [2, 3]\nnames: [flue]"}, "pose labels"),
        ({}, "nothing names them"),
    ],
)
def test_a_fault_of_the_whole_folder_is_an_error(read, files, message):
    with pytest.raises(InputError, match=message):
        read({"a.jpg": picture(), "a.txt": HEATER_ROW} | files)


def test_empty_labels_are_background_and_absent_ones_are_reported(read):
    photos = {f"{name}.jpg": picture(seed) for seed, name in enumerate("abc")}
    litter = dict.fromkeys(
        ["Thumbs.db", ".DS_Store", "._a.jpg", "__MACOSX/a.jpg", "README.txt"], "x"
    )
    collection = read(CLASSES | photos | litter | {"a.txt": "", "c.txt": FLUE_ROW})
    assert boxes(collection) == {"a.jpg": [], "c.jpg": [(1, MIDDLE)]}
    assert reasons(collection) == {"b.jpg": "it has no labels"}


def test_polygons_are_bounded_and_overhangs_are_clipped(read):
    rows = HEATER_ROW + "1 .1 .1 .3 .1 .2 .4\n1 .95 .5 .2 1.02\n" + HEATER_ROW
    assert boxes(read(CLASSES | {"a.jpg": picture(), "a.txt": rows}))["a.jpg"] == [
        (0, MIDDLE),
        (1, (20, 10, 60, 40)),
        (1, (170, 0, 200, 100)),
    ]


@pytest.mark.parametrize(
    "row",
    ["1 .5 .5 .2", "1 .5 x .2 .2", "1 nan .5 .2 .2", "1 0,5 0,5 0,2 0,2", "1 .5 .5 -.2 .2", "1"],
)
def test_one_bad_row_costs_the_whole_photo(read, row):
    files = {"a.jpg": picture(1), "a.txt": HEATER_ROW + row, "b.jpg": picture(2), "b.txt": FLUE_ROW}
    collection = read(CLASSES | files)
    assert list(boxes(collection)) == ["b.jpg"]
    assert "a.txt: line 2" in reasons(collection)["a.jpg"]


def test_a_truncated_photo_is_skipped(read):
    files = {"a.jpg": picture(1)[:-300], "a.txt": FLUE_ROW, "b.png": picture(2), "b.txt": FLUE_ROW}
    collection = read(CLASSES | files)
    assert list(boxes(collection)) == ["b.png"]
    assert "damaged" in reasons(collection)["a.jpg"]


def test_coco_categories_go_by_name_and_repeats_count_once(read):
    images = [(1, "a.jpg"), (2, "C:\\photos\\a.jpg"), (3, "copy.jpg"), (4, "absent.jpg")]
    box = [10, 20, 30, 40]
    annotations = [(1, 7, box), (1, 0, box), (1, 3, box), (2, 7, box), (3, 0, box), (3, 7, box)]
    collection = read(
        {"a.jpg": picture(), "copy.jpg": picture(), "x.json": coco(images, annotations)}
    )
    assert boxes(collection) == {"a.jpg": [(0, (10, 20, 40, 60)), (1, (10, 20, 40, 60))]}
    assert Duplicate("copy.jpg", "a.jpg", conflicting=False) in collection.duplicates


def test_one_file_under_two_coco_ids_with_other_boxes_is_reported(read):
    labels = coco([(1, "a.jpg"), (2, "a.jpg")], [(1, 7, [1, 2, 30, 40]), (2, 0, [1, 2, 30, 40])])
    collection = read({"a.jpg": picture(), "x.json": labels})
    assert collection.duplicates == (Duplicate("a.jpg", "a.jpg", conflicting=True),)


def test_label_studio_uploads_rotation_and_unfinished_tasks(read):
    value = {
        "x": 50,
        "y": 10,
        "width": 20,
        "height": 20,
        "rotation": 90,
        "rectanglelabels": ["flue"],
    }
    region = {
        "type": "rectanglelabels",
        "original_width": 200,
        "original_height": 100,
        "value": value,
    }
    tasks = [
        {
            "data": {"image": "/data/upload/3/0a1b2c3d-a_1.jpg"},
            "annotations": [{"result": [region]}],
        },
        {"data": {"image": "/data/local-files/?d=x/c.jpg"}, "annotations": [{"result": []}]},
        {"data": {"image": "d.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    photos = {"a (1).jpg": picture(1), "c.jpg": picture(2), "d.jpg": picture(3)}
    collection = read(photos | {"project.json": json.dumps(tasks)})
    assert boxes(collection) == {"a (1).jpg": [(1, (80, 10, 100, 50))], "c.jpg": []}
    assert list(reasons(collection)) == ["d.jpg"]


def test_labelme_and_cvat_shapes(read):
    shapes = [
        {"label": "flue", "points": [[60, 50], [20, 10]], "shape_type": "rectangle"},
        {"label": "heater", "points": [[100, 50], [106, 58]], "shape_type": "circle"},
    ]
    cvat = """<annotations><image name="b.jpg" width="200" height="100"><tag label="day"/>
        <polygon label="flue" points="1,2;30,4;5,60"/>
        <box label="heater" xtl="80" ytl="40" xbr="120" ybr="60" rotation="90"/>
        </image></annotations>"""
    files = {"a.json": json.dumps({"shapes": shapes}), "annotations.xml": cvat}
    assert boxes(read(files | {"a.jpg": picture(1), "b.jpg": picture(2)})) == {
        "a.jpg": [(1, (20, 10, 60, 50)), (0, (90, 40, 110, 60))],
        "b.jpg": [(1, (1, 2, 30, 60)), (0, (90, 30, 110, 70))],
    }


def test_classes_that_a_company_does_not_label_are_dropped(read):
    collection = read(
        CLASSES | {"a.jpg": picture(), "a.txt": HEATER_ROW + FLUE_ROW}, labelled=["Heater"]
    )
    assert (collection.labelled, boxes(collection)) == ((True, False), {"a.jpg": [(0, MIDDLE)]})


def test_a_folder_for_each_class(tmp_path):
    task = Task(name="pets", kind="classification", classes=("cat", "dog"), ignore=("fish",))
    names = ["train/Dog/1.jpg", "cat/2024/1.jpg", "fish/1.jpg", "loose.jpg"]
    collection = read_collection(
        lay_out(tmp_path, {n: picture(i) for i, n in enumerate(names)}), task
    )
    assert {p.file: p.boxes[0].label for p in collection.photos} == {names[0]: 1, names[1]: 0}
    assert list(reasons(collection)) == names[2:]


@pytest.mark.parametrize("form", ["yolo", "labelme", "coco", "cvat"])
def test_five_tools_give_the_same_boxes(data, form):
    task, formats = load_task(data.parent / "tasks/voc.toml"), data / "formats"
    expected, found = (
        boxes(read_collection(formats / "images", task, labels=formats / each))
        for each in ("voc", form)
    )
    assert len(found) == 20
    for file, drawn in expected.items():
        rows = [
            sorted((label, *np.round(xyxy, 1)) for label, xyxy in b) for b in (drawn, found[file])
        ]
        np.testing.assert_allclose(*rows, atol=0.51)


@pytest.mark.parametrize(
    ("export", "file"), [("data.json", "image1.png"), ("data_polygons.json", "000000000025.jpg")]
)
def test_real_label_studio_exports(data, tmp_path, export, file):
    source = data / "formats/label_studio" / export
    first = json.loads(source.read_text())[0]
    regions = first["annotations"][0]["result"]
    names = sorted({name for region in regions for name in region["value"][region["type"]]})
    task = Task(name="any", classes=names, hazards=[{"name": "any", "present": names[0]}])
    size = regions[0]["original_width"] // 2, regions[0]["original_height"] // 2
    lay_out(tmp_path, {file: picture(size=size)})
    [photo] = read_collection(tmp_path, task, labels=source).photos
    assert len(photo.boxes) == len(regions)
