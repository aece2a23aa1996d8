import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.datasets import KITTI, OwnData, OwnScenes
from lidar_models.files.boxes import read_boxes
from lidar_models.files.calibration import read_camera

PLACE = [8.5, 2.25, -0.9, 4.2, 1.8, 1.5]
LINE = "8.5 2.25 -0.9 4.2 1.8 1.5"
CALIBRATION = "P2: 700 0 600 0 0 700 180 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: {}\n"
FORWARD, LEFTWARD = "0 -1 0 0 0 0 -1 0 1 0 0 0", "1 0 0 0 0 0 -1 0 0 1 0 0"


def xyz(values):
    return dict(zip("xyz", values, strict=True))


def centroids(*angles, tilt=0):
    sizes = dict(zip(("length", "width", "height"), PLACE[3:], strict=True))
    box = {"name": "car", "centroid": xyz(PLACE[:3]), "dimensions": sizes}
    return json.dumps({"folder": "pointclouds", "objects": [box | {"rotations": xyz((tilt, 0, z))} for z in angles]})


def sustech(*rotation):
    psr = {"position": xyz(PLACE[:3]), "scale": xyz(PLACE[3:]), "rotation": xyz(rotation)}
    return json.dumps([{"obj_id": "1", "obj_type": "car", "psr": psr}])


def vertices(yaw, order=range(8)):
    cos, sin = math.cos(yaw), math.sin(yaw)
    floor = [(-2.1, -0.9), (-2.1, 0.9), (2.1, 0.9), (2.1, -0.9)]
    corners = [[8.5 + cos * x - sin * y, 2.25 + sin * x + cos * y, z] for z in (-1.65, -0.15) for x, y in floor]
    return json.dumps({"objects": [{"name": "car", "vertices": np.round(corners, 8)[list(order)].tolist()}]})


def folder(root, *labels):
    """A cloud for each box file."""
    for part in "points", "labels":
        (root / part).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(labels):
        np.save(root / f"points/s{number}.npy", np.random.default_rng(number).uniform(-9, 9, (40, 3)))
        (root / f"labels/s{number}.{'json' if text[:1] in ('[', '{') else 'txt'}").write_text(text, encoding="utf-8")
    return root


def opened(root, *labels, **settings):
    return OwnScenes(folder(root, *labels), OwnData(**settings))


def first_boxes(data):
    return data.objects(data.frames("train")[0]).boxes


@pytest.mark.parametrize(
    ("labels", "yaw", "printed"),
    [
        ([centroids(30)] * 2, math.pi / 6, "labelCloud's centroids, with angles in degrees"),
        ([centroids(2), centroids(270)], math.radians(2), "in degrees"),
        ([centroids(0.52359878)] * 2, math.pi / 6, "in radians"),
        ([centroids(2), centroids(-1.5)], 2, "in radians"),
        ([centroids(0), centroids()], 0, "labelCloud's centroids"),
        ([vertices(2.5)] * 2, 2.5, "labelCloud's vertices"),
        ([sustech(0, 0, 0.5)] * 2, 0.5, "SUSTechPOINTS"),
        ([sustech(0, 0, 7), centroids(90)], 7, "SUSTechPOINTS; labelCloud's centroids, with angles in degrees"),
        ([sustech(-0.06, 0, 1.5)] * 2, 1.4999, "SUSTechPOINTS"),  # as on a slope
    ],
)
def test_annotation_tools_exports_are_read_as_saved(tmp_path, labels, yaw, printed):
    data = opened(tmp_path, *labels)
    np.testing.assert_allclose(first_boxes(data), [[*PLACE, yaw]], atol=1e-4)
    assert data.classes == ("car",)
    assert printed in data.describe()[1]


def test_labelclouds_unit_is_kept_or_asked_for(tmp_path):
    found = opened(tmp_path / "a", centroids(2), centroids(270)).settings
    stored = OwnData.model_validate_json(found.model_dump_json())
    unclear = folder(tmp_path / "b", centroids(2), centroids(0.5))
    assert first_boxes(OwnScenes(unclear, stored))[0, 6] == pytest.approx(math.radians(2))
    assert first_boxes(OwnScenes(unclear, OwnData(box_angles="radians")))[0, 6] == 2
    with pytest.raises(ValueError, match=r"s0\.json: .* degrees or radians; set data\.box_angles"):
        OwnScenes(unclear)
    with pytest.raises(ValueError, match="seem to be radians, where those of training were degrees"):
        OwnScenes(folder(tmp_path / "c", centroids(-1.234)), stored)
    with pytest.raises(ValueError, match=r"s1\.json seems to have radians"):
        opened(tmp_path / "d", centroids(90), centroids(-1.234))


@pytest.mark.parametrize(
    ("text", "convention", "setting", "yaw"),
    [
        (f"{LINE} 270 car", "in degrees", {"box_angles": "degrees"}, -math.pi / 2),
        (f"{LINE} 0 0 1.2 car", "three angles", None, 1.2),
        (f"{LINE} 0 0 1.2 3", "three angles", None, 1.2),
        (f"{LINE} 0.8 0 0 0.6 car", "a quaternion", None, 2 * math.atan2(0.6, 0.8)),
        (f"2 {LINE} 1.2", "class comes first", None, 1.2),
        (f"2 {LINE} 0", "class comes first", None, 0),
        (f"traffic cone {LINE} 1.2", "class comes first", None, 1.2),
        (f"{LINE} car", "no yaw", None, 0),
        (f"{LINE} 1.2", "no class", None, 1.2),
        (f"{LINE} 1.2 17 car", "Other columns", {"box_columns": "x,y,z,l,w,h,yaw,id,class"}, 1.2),
        ("8.5 2.25 -1.65 1.8 4.2 1.5 3.5 0 car", "Other", {"box_columns": "x,y,bottom,w,l,h,_,yaw,class"}, 0),
        (
            "Car 0 0 0 0 0 0 0 1.5 1.8 4.2 8.5 2.25 -0.9 0.5",
            "KITTI's form",
            {"box_columns": "kitti_untransformed"},
            0.5,
        ),
        ("8500 2250 -900 4200 1800 1500 1.2 car", "unit is another", {"box_unit": "mm"}, 1.2),
        (centroids(90, tilt=30), "tilted by 30.0 degrees", {"max_box_tilt": 45}, math.pi / 2),
    ],
)
def test_other_conventions_are_refused_by_name_and_converted_on_request(tmp_path, text, convention, setting, yaw):
    with pytest.raises(ValueError, match=rf"s0\.\w+: .*{convention}") as refusal:
        opened(tmp_path, text, text)
    setting = setting or {"box_columns": re.search(r"data\.box_columns=([\w,]*\w)", str(refusal.value))[1]}
    assert f"data.{next(iter(setting))}" in str(refusal.value)
    np.testing.assert_allclose(first_boxes(OwnScenes(tmp_path, OwnData(**setting))), [[*PLACE, yaw]], atol=1e-9)


def test_a_class_number_first_is_told_by_the_whole_folder(tmp_path):
    lines = "1 8.5 2.25 0.9 4.2 1.8 1.5 0", "0 3.5 1.25 0.9 4.2 1.8 1.5 1"
    with pytest.raises(ValueError, match="if the class comes first"):
        opened(tmp_path / "a", *lines)
    assert opened(tmp_path / "b", lines[0], f"{LINE} 0.3 1.0e+00", f"{LINE} 0.3 1").classes == ("0", "1")


def test_boxes_have_the_clouds_unit_unless_they_are_results(tmp_path):
    result = json.dumps([{"class": "car", "score": 1, "center": PLACE[:3], "size": PLACE[3:], "yaw": 1}])
    for name, text in ("a", "850 225 -90 420 180 150 57.29578 car"), ("b", result):
        data = opened(tmp_path / name, text, unit="cm", box_angles="degrees")
        np.testing.assert_allclose(first_boxes(data), [[*PLACE, 1]])


def test_a_box_on_its_side_gets_its_true_height(tmp_path):
    np.testing.assert_allclose(first_boxes(opened(tmp_path, centroids(0, tilt=90))), [[*PLACE[:4], 1.5, 1.8, 0]])


@pytest.mark.parametrize(
    "text",
    [
        "class,x,y,z,w,l,h,heading\r\nparked car,8.5,2.25,-0.9,1.8,4.2,1.5,0.3\r\n,,,,,,,\r\n",
        "\ufeffFrame 7\n# x y z dx dy dz yaw name\n8.5 2.25 \u22120.9 4.2 1.8 1.5 0.3 parked car 0.9\n",
        '8,5;2,25;-0,9;4,2;1,8;1,5;0,3;"parked car";\n',
        '8,5 2,25 -0,9 4,2 1,8 1,5 0,3 "parked car"',
        "frame\tcx\tcy\tcz\tl\tw\th\tyaw\tlabel\n7\t8.5\t2.25\t-0.9\t4.2\t1.8\t1.5\t0.3\tparked car",
    ],
)
def test_lines_as_people_and_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    boxes, names = read_boxes(tmp_path / "a.txt")
    assert (boxes.tolist(), names) == ([[*PLACE, 0.3]], ["parked car"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("road\nroad\n", "line 1 must be"),
        (f"x y z w l h rot cls\n{LINE} 0 car", "names the columns"),
        ("car 8 2 1 4 2 2 0", "class comes first"),
        (f"{LINE} 0 car\n#DIV/0! 2 1 4 2 2 0 car", "line 2 must be"),
        (vertices(1, [0, 2, 1, 3, 4, 5, 6, 7]), "not the corners of a cuboid"),
        ('{"figures": []}', "is no export of"),
        ('[{"class": "a", "center": [1, 2], "size": [1, 2, 3, 4], "yaw": 0}]', "`center` must be"),
        ("[" * 100_000, "recursion"),
    ],
    ids=range(8),
)
def test_what_is_no_box_is_never_an_empty_frame(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"s0\.\w+: .*{cause}"):
        opened(tmp_path, text)


def test_spellings_of_a_class_are_one(tmp_path):
    names = "v\u00e9lo", "v\u00e9lo", "Ve\u0301lo", "traffic_cone", "Traffic cone", "DontCare", "van"
    text = "".join(f"{LINE} 0 {name}\n" for name in names)
    for settings in {"ignore": "VAN"}, {"classes": "traffic_cone,v\u00e9lo"}:
        data = opened(tmp_path, text, **settings)
        assert data.classes == ("traffic_cone", "v\u00e9lo")
        assert data.objects(data.frames("train")[0]).box_labels.tolist() == [1, 1, 1, 0, 0, -1, -1]


@pytest.mark.parametrize("settings", [{"classes": ["carr"]}, {"classes": {"car": ["car", "carr"]}}, {"ignore": "carr"}])
def test_a_mistyped_box_class_is_an_error_unless_it_was_stored(tmp_path, settings):
    with pytest.raises(ValueError, match=r"data\.\w+: unknown box class 'carr'; did you mean 'Car'"):
        opened(tmp_path, f"{LINE} 0 Car", **settings)
    stored = type("Stored", (OwnScenes,), {"stored": property(lambda _: True, lambda *_: None)})
    assert stored(tmp_path, OwnData(**settings)).classes in {("carr",), ("car",), ("Car",)}


def test_numbered_classes_are_chosen_by_number_or_named_by_place(tmp_path):
    text = "".join(f"{LINE} 0.3 {number}\n" for number in range(3))
    for settings, labels in (
        ({"classes": "2,1"}, [-1, 1, 0]),
        ({"classes": ["2"]}, [-1, -1, 0]),
        ({"classes": "car,van"}, [0, 1, -1]),
        ({"ignore": "0,9"}, [-1, 0, 1]),
    ):
        data = opened(tmp_path, text, **settings)
        assert data.objects(data.frames("train")[0]).box_labels.tolist() == labels


@pytest.mark.parametrize(
    ("mount", "bottom", "rotation"), [(FORWARD, "-2.25 1.65 8.5", -2), (LEFTWARD, "8.5 1.65 2.25", 0)]
)
def test_kittis_lines_follow_their_calibration(tmp_path, mount, bottom, rotation):
    text = (
        f"Car 0 0 0 0 0 0 0 1.5 1.8 4.2 {bottom} {rotation}\nDontCare -1 -1 -10 1 1 2 2 -1 -1 -1 -1000 -1000 -1000 -10"
    )
    with pytest.raises(FileNotFoundError, match="in the camera's frame, so this calibration is needed"):
        opened(tmp_path, text, box_columns="kitti")
    (tmp_path / "calib").mkdir()
    (tmp_path / "calib/s0.txt").write_text(CALIBRATION.format(mount))
    boxes = first_boxes(opened(tmp_path, text, box_columns="kitti"))
    np.testing.assert_allclose(boxes, [[*PLACE, 2 - math.pi / 2 if mount == FORWARD else 0]], atol=1e-9)
    assert read_camera(tmp_path / "calib/s0.txt").view(boxes).boxes[0, 6] == pytest.approx(rotation)


def test_kittis_layout_refuses_what_it_would_misread(tmp_path):
    for name in "velodyne/000000.bin", "label_2/000000.txt":
        (tmp_path / "training" / name).parent.mkdir(parents=True)
        (tmp_path / "training" / name).touch()
    with pytest.raises(FileNotFoundError, match=r"000000\.txt is missing\. KITTI's boxes are in the camera's frame"):
        KITTI(tmp_path).scenes("train")
    (tmp_path / "training/calib").mkdir()
    (tmp_path / "training/calib/000000.txt").write_text(CALIBRATION.format(FORWARD))
    (tmp_path / "training/label_2/000000.txt").write_text("Forklift 0 0 0 0 0 0 0 1.5 1.8 4.2 8.5 2.25 -0.9 0.5")
    with pytest.raises(ValueError, match="none of KITTI's types, but forklift"):
        KITTI(tmp_path).scenes("train")
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/train.txt").write_text("0")
    (tmp_path / "ImageSets/val.txt").write_text("velodyne/000000.bin")
    with pytest.raises(ValueError, match="for both train and val, such as 000000"):
        KITTI(tmp_path).scenes("train")


SAMPLES = [
    (".txt", f"x y z l w h yaw class\n{LINE} 0.5 car\n{LINE} 0.5 car 0.9\n"),
    (".txt", f"{LINE} 0.5 car\r\n".replace(" ", ";").replace(".", ",") * 2),
    (".json", json.dumps([{"class": "car", "center": PLACE[:3], "size": PLACE[3:], "yaw": 0.5}] * 2)),
    (".json", centroids(math.degrees(0.5), math.degrees(0.5))),
    (".json", sustech(0.001, 0, 0.5)),
    (".json", vertices(0.5)),
]
INSERTS = [
    b"",
    b"\n",
    b"\0",
    b"\xff",
    b"-",
    b'"',
    b",",
    b" ",
    b"9" * 400,
    b"e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b"true",
]


@given(sample=st.sampled_from(SAMPLES), data=st.data())
def test_a_mutated_box_file_gives_its_values_or_one_line(tmp_path, sample, data):
    """One token changes, so at most one box may, and none may vanish or appear."""
    path, tokens = tmp_path / f"a{sample[0]}", re.findall(rb"[-\w.]+|[^-\w.]", sample[1].encode())
    path.write_bytes(b"".join(tokens))
    clean = read_boxes(path)[0]
    np.testing.assert_allclose(clean, [[*PLACE, 0.5]] * len(clean), atol=1e-5)
    for _ in range(8):
        place, insert = data.draw(st.integers(0, len(tokens) - 1)), data.draw(st.sampled_from(INSERTS))
        path.write_bytes(b"".join([*tokens[:place], insert, *tokens[place + data.draw(st.integers(0, 1)) :]]))
        try:
            boxes, names = read_boxes(path)
        except ValueError as error:
            assert re.fullmatch(rf"{re.escape(str(path))}: .+", str(error))  # noqa: PT017
        else:
            assert len(boxes) == len(names) == len(clean)
            assert np.isfinite(boxes).all()
            assert (boxes != clean).any(1).sum() <= 1
