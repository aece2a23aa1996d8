"""Names from nuScenes (Caesar et al., CVPR 2020), as its development kit lists them: splits, categories, attributes."""


def _scene_names(numbers: str) -> tuple[str, ...]:
    runs = [[int(end) for end in run.split("-")] for run in numbers.split()]
    return tuple(f"scene-{number:04d}" for run in runs for number in range(run[0], run[-1] + 1))


# By version, smallest first.
SCENE_NAMES = {
    "v1.0-mini": {"train": _scene_names("61 553 655 757 796 1077 1094 1100"), "val": _scene_names("103 916")},
    "v1.0-trainval": {
        "train": _scene_names("""
            1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-168 170-185 187-188 190-196 199-200 202-204
            206-214 218-220 222 224-264 283-306 315-318 321 323-324 328 347-386 388-403 405-408 410-459 461-465
            467-469 471-472 474-480 499-502 504-515 517-518 525-539 541-546 566 568 570-578 580 582-600 639-679 681
            683-689 695-698 700-701 703-719 726-728 730-731 733-741 744 746-747 749-752 757-765 767-769 786-787
            789-792 803-806 808-813 815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949
            952-953 955-961 975-984 988-992 994-1025 1044-1058 1074-1102 1104-1110"""),
        "val": _scene_names("""
            3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771
            775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"""),
    },
}

# In the order of their lidarseg indexes.
CATEGORIES = (
    "noise", "animal", "human.pedestrian.adult", "human.pedestrian.child", "human.pedestrian.construction_worker",
    "human.pedestrian.personal_mobility", "human.pedestrian.police_officer", "human.pedestrian.stroller",
    "human.pedestrian.wheelchair", "movable_object.barrier", "movable_object.debris",
    "movable_object.pushable_pullable", "movable_object.trafficcone", "static_object.bicycle_rack", "vehicle.bicycle",
    "vehicle.bus.bendy", "vehicle.bus.rigid", "vehicle.car", "vehicle.construction", "vehicle.emergency.ambulance",
    "vehicle.emergency.police", "vehicle.motorcycle", "vehicle.trailer", "vehicle.truck", "flat.driveable_surface",
    "flat.other", "flat.sidewalk", "flat.terrain", "static.manmade", "static.other", "static.vegetation", "vehicle.ego",
)  # fmt: skip
ATTRIBUTES = (
    "vehicle.moving", "vehicle.stopped", "vehicle.parked", "cycle.with_rider", "cycle.without_rider",
    "pedestrian.sitting_lying_down", "pedestrian.standing", "pedestrian.moving",
)  # fmt: skip
VISIBILITY_LEVELS = {"1": "v0-40", "2": "v40-60", "3": "v60-80", "4": "v80-100"}
