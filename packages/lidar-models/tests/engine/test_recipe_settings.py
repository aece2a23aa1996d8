import json
import math
import re
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidar_models import create_model, load_recipe
from lidar_models.cli.options import parse_settings
from lidar_models.engine.model_folder import read_config
from lidar_models.recipes import RECIPES

LINK, DETECTOR = "link-semantickitti-small", "link-centerpoint-kitti-small"


def typed(recipe, *changes):
    return load_recipe(recipe, parse_settings(list(changes)))


@pytest.mark.parametrize(
    ("change", "value"),
    [
        ("data.ignore=0,1", (0, 1)),
        ("data.ignore=(0, -1)", (0, -1)),
        ("data.ignore=Van,none", ("Van", "none")),
        ("data.ignore=", ()),
        ("data.val=10", ("10",)),
        ("data.val=08,2024.10,1e3", ("08", "2024.10", "1e3")),
        ("data.val=2024.10", ("2024.10",)),
        ("data.val=flight [2]", ("flight [2]",)),
        ("data.val=s[1,2].pcd,b", ("s[1,2].pcd", "b")),
        ('data.val=["a,b"]', ("a,b",)),
        ("data.val=none", ()),
        ("data.label_field=4", "4"),
        ("data.columns=x, y, z", ("x", "y", "z")),
        ("data.classes=road,car", {"road": (0,), "car": (1,)}),
        ("data.classes={ground:2,plants:[3,4]}", {"ground": (2,), "plants": (3, 4)}),
        ("data.classes={'low plants' = 3}", {"low plants": (3,)}),
        ("classes=Car", ("Car",)),
        ("classes=[Car,Cyclist]", ("Car", "Cyclist")),
        ("init=2024", "2024"),
        ("augmentation.scale=0.9,1.1", (0.9, 1.1)),
        ("augmentation.rotate=False", False),
        ("model.link=true,false,true", (True, False, True)),
        ("model.stage_blocks=1", 1),
        ("model.class_groups=[[Car],[Cyclist,Pedestrian]]", (("Car",), ("Cyclist", "Pedestrian"))),
        ("optimizer.drops=0.5", (0.5,)),
        ("optimizer.learning_rate=1e-3", 0.001),
        ("pasting.up_to={}", {}),
        ("pasting.up_to=none", {}),
    ],
)
def test_typed_values_get_their_evident_meaning(change, value):
    recipe = typed(DETECTOR, change)
    assert reduce(getattr, change.partition("=")[0].split("."), recipe) == value
    assert load_recipe(recipe) == recipe


@pytest.mark.parametrize("change", ["steps=true", "steps=1,2", "data.classes=car,Car", "data.box_columns=x,y,zz"])
def test_values_with_no_evident_meaning_are_refused(change):
    with pytest.raises(ValueError, match=f"^{DETECTOR}: {change.partition('=')[0]}: "):
        typed(DETECTOR, change)


@pytest.mark.parametrize(
    ("recipe", "change"),
    [
        (DETECTOR, "pasting.up_to.Carr=3"),
        (DETECTOR, "tta.class_iou={Carr:0.2}"),
        (DETECTOR, "model.class_groups=[[Carr]]"),
        ("lasernet-kitti-small", "model.components.Carr=3"),
        ("lasernet-kitti-small", "model.sizes.Carr=4,2,1"),
    ],
)
def test_a_mistyped_class_is_an_error_unless_it_was_stored(tmp_path, recipe, change):
    mistyped = typed(recipe, change)
    with pytest.raises(ValueError, match="unknown class 'Carr'; did you mean 'Car'"):
        load_recipe(mistyped).config()
    (tmp_path / "recipe.json").write_text(mistyped.model_dump_json())
    assert load_recipe(tmp_path / "recipe.json") == mistyped
    for accepted in load_recipe(tmp_path / "recipe.json"), typed(recipe, change.replace("Carr", "Car")):
        assert "Car" in accepted.config().classes
    assert load_recipe(recipe).config(["forklift"]).classes == ("forklift",)


def test_a_factor_must_match_a_parameter_unless_it_was_stored(tmp_path):
    model = create_model(DETECTOR)
    (tmp_path / "mine.toml").write_text(f'base = "{DETECTOR}"\noptimizer.factors.bakbone = 0.1')
    mistyped = load_recipe(tmp_path / "mine.toml")
    with pytest.raises(ValueError, match=r"optimizer\.factors: .* 'bakbone'; did you mean 'backbone'"):
        mistyped.optimizer.build(model)
    (tmp_path / "recipe.json").write_text(mistyped.model_dump_json())
    for recipe, rates in (
        (load_recipe(tmp_path / "recipe.json"), [0.008]),
        (typed(DETECTOR, "optimizer.factors={backbone:0.5}"), [0.008, 0.004]),
    ):
        assert [group["lr"] for group in recipe.optimizer.build(model).param_groups] == rates


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("A.TOML", f'base = "{LINK.upper()}"\r\n\r\n[data]\r\nval = 2024.10\r\nignore = "0, 1"\r\n'),
        ("A.Json", f'{{"base": "{LINK}",\r\n"data.val": 2024.10, "data": {{"ignore": [0, 1]}}}}'),
    ],
)
def test_recipe_files_as_windows_saves_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert load_recipe(tmp_path / name) == load_recipe(LINK, {"data.val": ["2024.10"], "data.ignore": [0, 1]})
    (tmp_path / name).write_bytes(text.encode("utf-16"))
    with pytest.raises(ValueError, match=f"{name}: is not UTF-8"):
        load_recipe(tmp_path / name)
    with pytest.raises(ValueError, match="must be TOML or JSON"):
        load_recipe((tmp_path / name).rename(tmp_path / f"{name}.txt"))


@pytest.mark.parametrize("steps", [3, 10, 40, 150, 1100, 50_000])
def test_our_schedules_fit_any_length(steps):
    ours = [recipe.optimizer for name, recipe in RECIPES.items() if name.endswith("-small") or "few-shot" in name]
    for optimizer in {optimizer.model_dump_json(): optimizer for optimizer in ours}.values():
        factors = [optimizer.rate_factor(step, steps) for step in range(steps)]
        assert max(factors[: steps // 10 + 1]) == pytest.approx(1)
        assert factors[-1] == pytest.approx(optimizer.final_factor)


def test_a_warm_up_that_is_asked_for_is_kept_if_it_ends():
    optimizer = typed("few-shot-folders", "optimizer.warmup_steps=15").optimizer
    assert optimizer.warmup_epochs is None
    assert [optimizer.rate_factor(0, steps) for steps in (40, 10)] == [1 / 15, 1 / 5]


def test_published_and_stored_recipes_keep_their_schedules(tmp_path):
    first_release = json.loads(RECIPES[LINK].model_dump_json(exclude={"optimizer": {"warmup_limit"}, "data": True}))
    (tmp_path / "recipe.json").write_text(json.dumps(first_release))
    for recipe, warmup in (tmp_path / "recipe.json", 50), ("link-semantickitti", 250):
        optimizer = load_recipe(recipe).optimizer
        assert optimizer.rate_factor(39, 40) == 40 / warmup
        assert optimizer.rate_factor(299, 300) == (1 + math.cos(math.pi * (299 - warmup) / 300)) / 2


INSERTS = [
    "",
    "\n",
    "\0",
    "-",
    '"',
    ",",
    ".",
    "=",
    "9" * 400,
    "1e999",
    "1e-320",
    "nan",
    "null",
    "[]",
    "{}",
    "true",
    "0",
]
TOML = f'base = "{DETECTOR}"\nsteps = 40\nmodel.voxel_edges = [0.2, 0.2, 0.2]\n[data]\nclasses = {{ a = [1, 2] }}\n'


def mutated(data, text):
    tokens = re.findall(r'"[^"]*"|[-\w.]+|\W', text)
    place = data.draw(st.integers(0, len(tokens) - 1))
    rest = tokens[place + data.draw(st.integers(0, 1)) :]
    return "".join([*tokens[:place], data.draw(st.sampled_from(INSERTS)), *rest])


def assert_valid_or_one_line(load, source):
    try:
        settings = load()
    except ValueError as error:
        assert re.fullmatch(rf"({re.escape(str(source))}:|--set takes) .+", str(error))  # noqa: PT017
    else:
        assert type(settings).model_validate_json(settings.model_dump_json()) == settings


@given(name=st.sampled_from([LINK, DETECTOR, "lasernet-kitti-small", "ptv3-scannet", "detr-coco"]), data=st.data())
def test_mutated_configs_give_settings_or_one_line(tmp_path, name, data):
    files = {"a.toml": TOML, "recipe.json": RECIPES[name].model_dump_json()}
    for file, text in files.items():
        (tmp_path / file).write_text(mutated(data, text))
        assert_valid_or_one_line(lambda file=file: load_recipe(tmp_path / file), tmp_path / file)
    (tmp_path / "config.json").write_text(mutated(data, RECIPES[name].config(["a", "b"]).model_dump_json()))
    assert_valid_or_one_line(lambda: read_config(tmp_path), tmp_path / "config.json")
    changes = [
        "data.classes={a:[1,2],b:3}",
        "optimizer.factors={stem:0.1}",
        "clip=-1,-1,-1,1,1,1",
        "model=x",
        "steps=9",
    ]
    change = mutated(data, data.draw(st.sampled_from(changes)))
    assert_valid_or_one_line(lambda: typed(name, change), name)
