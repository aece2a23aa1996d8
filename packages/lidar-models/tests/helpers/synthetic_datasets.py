"""Small data sets in their official layouts, written with none of the readers' code.

Each writer fills every split and returns what a reader should find, by scan.
"""

import json
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

# Outdoors, everything is seen from inside one walled yard, far from the world's origin.
YARD = np.array([[-20.0, -8, 0], [30, 12, 500]]) + np.array([1000, -2000, 30])


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def save_fields(folder, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in fields.items():
        np.save(folder / f"{name}.npy", values)


def rigid(angles, translation):
    """(4, 4) of roll, pitch and yaw."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", angles).as_matrix(), translation
    return matrix


def move(matrix, xyz):
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]


def drive(time):
    """(..., 6) the vehicle's roll, pitch, yaw, x, y and z in the yard."""
    start = np.array([0.03, -0.05, 0.4, 1000, -2000, 30.1])
    return start + np.multiply.outer(time, [0.02, 0.03, 0.3, 6, 1.5, 0.05])


def cast(origins, directions):
    """Each ray's distance to the yard's boundary, and the axis across which it leaves."""
    distances = (np.where(directions > 0, YARD[1], YARD[0]) - origins) / directions
    return distances.min(1), distances.argmin(1)


WAYMO_SEGMENTS = {
    "training": ["11_100_000_120_000", "12_200_000_220_000"],
    "validation": ["21_300_000_320_000"],
    "testing": ["31_400_000_420_000"],
    "testing_location": ["41_500_000_520_000"],
}
WAYMO_START = 1_550_000_000_000_000
WAYMO_SCORED = [WAYMO_START + 100_000 * frame for frame in (1, 3, 4)]  # of five frames in a segment
# By laser: the image's shape, the extrinsic, and the beams from the lowest up.
WAYMO_LIDARS = {
    1: ((8, 96), rigid([0.01, -0.02, 2.6], [1.4, 0, 2.2]), np.array([-0.4, -0.3, -0.22, -0.15, -0.1, -0.05, 0, 0.04])),
    2: ((4, 12), rigid([0, 0.02, 0.01], [4, 0, 0.7]), np.array([-0.7, -0.5, -0.3, -0.1])),
    3: ((4, 12), rigid([0.02, 0, 1.55], [3.2, 1, 1]), np.array([-0.7, -0.5, -0.3, -0.1])),
    4: ((4, 12), rigid([0.02, 0, -1.6], [3.2, -1, 1]), np.array([-0.7, -0.5, -0.3, -0.1])),
    5: ((4, 12), rigid([0, 0.01, 3.1], [-1.1, 0, 0.5]), np.array([-0.7, -0.5, -0.3, -0.1])),
}


def write_waymo(folder, prepared=False, row_group_size=7):
    """v2 Parquet, or Pointcept's folders. The scored frames come back by segment and timestamp."""
    rng, order, truths, test_list = np.random.default_rng(0), np.random.default_rng(1), {}, ""
    for split, segments in WAYMO_SEGMENTS.items():
        for segment in segments:
            tables = defaultdict(list, lidar_calibration=_waymo_calibrations())
            for timestamp in range(WAYMO_START, WAYMO_START + 500_000, 100_000):
                truth, rows = _waymo_frame((timestamp - WAYMO_START) / 1e6, rng)
                if timestamp not in WAYMO_SCORED or split.startswith("testing"):
                    del rows["lidar_segmentation"]
                for component, new in rows.items():
                    tables[component] += [{"key.frame_timestamp_micros": timestamp, **row} for row in new]
                if timestamp in WAYMO_SCORED:
                    truths[segment, timestamp] = truth
                    test_list = f"{segment},{timestamp}\n" * split.startswith("testing") + test_list
                    if prepared:
                        _save_prepared_waymo(folder, split.removesuffix("_location"), segment, timestamp, truth)
            for component, rows in {} if prepared else tables.items():
                shuffled = [{"key.segment_context_name": segment, **rows[i]} for i in order.permutation(len(rows))]
                save_waymo_table(folder / split / component / f"{segment}.parquet", shuffled, row_group_size)
    if not prepared:
        save(folder / "3d_semseg_test_set_frames.txt", test_list)
    save(
        folder / "waymo-submission.json",
        '{"account_name": "you@example.com", "unique_method_name": "tiny", "number_past_frames_exclude_current": 2}',
    )
    return truths


def save_waymo_table(path, rows, row_group_size):
    def kind(name):
        if name.endswith((".shape", ".transform")):
            return pa.list_(pa.int32(), 3) if name.endswith(".shape") else pa.list_(pa.float64(), 16)
        if name.endswith(".values"):
            return pa.list_(pa.int32() if "Label" in name else pa.float64() if "beam" in name else pa.float32())
        return pa.int8() if name == "key.laser_name" else None

    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({name: pa.array([row[name] for row in rows], kind(name)) for name in rows[0]})
    pq.write_table(table, path, row_group_size=row_group_size)


def waymo_images(class_name, laser, images):
    row = {"key.laser_name": laser}
    for number, image in enumerate(images, 1):
        row[f"[{class_name}].range_image_return{number}.values"] = image.ravel()
        row[f"[{class_name}].range_image_return{number}.shape"] = image.shape
    return row


def _waymo_calibrations():
    return [
        {
            "key.laser_name": laser,
            "[LiDARCalibrationComponent].extrinsic.transform": extrinsic.ravel(),
            "[LiDARCalibrationComponent].beam_inclination.min": -0.8,
            "[LiDARCalibrationComponent].beam_inclination.max": 0.0,
            "[LiDARCalibrationComponent].beam_inclination.values": beams if laser == 1 else None,
        }
        for laser, (_, extrinsic, beams) in WAYMO_LIDARS.items()
    ]


def _waymo_frame(time, rng):
    """Rays are cast in the world. The top LiDAR takes a tenth of a second to turn, while the vehicle moves."""
    pose, rows, parts, masks = rigid(*drive(time).reshape(2, 3)), defaultdict(list), [[], []], [[], []]
    rows["vehicle_pose"].append({"[VehiclePoseComponent].world_from_vehicle.transform": pose.ravel()})
    for laser, (shape, extrinsic, beams) in WAYMO_LIDARS.items():
        # Columns run clockwise from behind the vehicle, whichever way the sensor is mounted.
        turn = np.tile((np.arange(shape[1]) + 0.5) / shape[1], shape[0])
        mounted_yaw = Rotation.from_matrix(extrinsic[:3, :3]).as_euler("xyz")[2]
        aim = np.c_[-np.repeat(beams[::-1], shape[1]), np.radians(180 - 360 * turn) - mounted_yaw]
        rays = Rotation.from_euler("yz", aim).apply([1, 0, 0]) @ extrinsic[:3, :3].T
        states = drive(time + (turn - 0.5) * 0.1 * (laser == 1))
        attitudes = Rotation.from_euler("xyz", states[:, :3])
        origins, directions = attitudes.apply(extrinsic[:3, 3]) + states[:, 3:], attitudes.apply(rays)
        distance, axis = cast(origins, directions)

        images, label_images = [], []
        # A second return comes from a metre behind the first. Ids: building, vegetation, road; pole.
        for echo, (share, ids) in enumerate([(0.9, np.array([14, 15, 18])[axis]), (0.1, np.full(len(axis), 10))]):
            hit, intensity = rng.random(len(axis)) < share, rng.exponential(1, len(axis))
            ids = np.where(hit & (rng.random(len(axis)) < 0.95) & (laser == 1), ids, 0)
            image = np.where(hit[:, None], np.c_[distance + echo, intensity, 0 * axis, 0 * axis - 1], -1)
            images.append(image.reshape(*shape, 4).astype(np.float32))
            label_images.append(np.c_[0 * ids + 7, ids].reshape(*shape, 2).astype(np.int32))
            world = origins + (distance + echo)[:, None] * directions
            parts[echo].append(np.c_[world, intensity, ids - 1][hit])
            masks[echo].append(hit.reshape(shape))
        rows["lidar"].append(waymo_images("LiDARComponent", laser, images))
        if laser == 1:
            top_ids = [image[..., 1] for image in label_images]
            rows["lidar_segmentation"].append(waymo_images("LiDARSegmentationLabelComponent", 1, label_images))
            rows["lidar_pose"].append(waymo_images("LiDARPoseComponent", 1, [np.float32(states).reshape(*shape, 6)]))
    points = np.concatenate(parts[0] + parts[1])
    xyz, intensity, labels = move(np.linalg.inv(pose), points[:, :3]), np.tanh(points[:, 3]), points[:, 4].astype(int)
    return SimpleNamespace(xyz=xyz, intensity=intensity, labels=labels, pose=pose, masks=masks, top_ids=top_ids), rows


def _save_prepared_waymo(folder, split, segment, timestamp, truth):
    fields = {"coord": truth.xyz, "strength": truth.intensity[:, None], "pose": truth.pose}
    fields = {name: values.astype(np.float32) for name, values in fields.items()}
    if split != "training":
        fields["mask"] = np.array(truth.masks, dtype=object)
    if split != "testing":
        fields["segment"] = truth.labels.astype(np.int32)
    save_fields(folder / split / f"segment-{segment}_with_camera_labels" / str(timestamp), **fields)


NUSCENES_SCENES = {"v1.0-mini": ["scene-0553", "scene-0061", "scene-0916"], "v1.0-test": ["scene-0077"]}


def write_nuscenes(folder, versions=NUSCENES_SCENES):
    """Each scene has five sweeps, of which three are key frames, and a camera. They come back by token."""
    rng, truths = np.random.default_rng(0), {}
    mount = np.array([0.01, 0.02, -1.57, 0.94, 0, 1.84])

    def placed(token, state, **fields):
        rotation = np.roll(Rotation.from_euler("xyz", state[:3]).as_quat(), 1).tolist()
        return {"token": token, "translation": state[3:].tolist(), "rotation": rotation, **fields}

    for version, scenes in versions.items():
        tables = defaultdict(list, scene=[{"token": f"of-{scene}", "name": scene} for scene in scenes])
        for channel in ("CAM_FRONT", "LIDAR_TOP"):
            tables["sensor"].append({"token": f"is-{channel}", "channel": channel})
            tables["calibrated_sensor"].append(placed(channel, mount, sensor_token=f"is-{channel}"))
        for scene, step in ((scene, step) for scene in scenes for step in range(5)):
            token, sample, is_key_frame = f"{scene}-{step}", f"sample-{scene}-{(step + 1) // 2}", step % 2 == 0
            name = f"{'samples' if is_key_frame else 'sweeps'}/LIDAR_TOP/{token}.pcd.bin"
            row = {"sample_token": sample, "ego_pose_token": f"at-{token}", "is_key_frame": is_key_frame}
            row |= {"timestamp": 1_530_000_000_000_000 + 250_000 * step, "prev": f"{scene}-{step - 1}" if step else ""}
            tables["sample_data"] += [
                {**row, "token": token, "calibrated_sensor_token": "LIDAR_TOP", "filename": name},
                {**row, "token": f"cam-{token}", "calibrated_sensor_token": "CAM_FRONT", "filename": "a.jpg"},
            ]
            tables["ego_pose"].append(placed(f"at-{token}", drive(step / 4)))

            pose = rigid(*drive(step / 4).reshape(2, 3)) @ rigid(*mount.reshape(2, 3))
            rays = Rotation.from_euler("yz", rng.uniform([-0.1, -np.pi], [0.5, np.pi], (800, 2))).apply([1, 0, 0])
            distance, axis = cast(pose[:3, 3], rays @ pose[:3, :3].T)
            points = np.c_[distance[:, None] * rays, rng.integers(0, [256, 32], (800, 2))].astype("<f4")
            save(folder / name, points.tobytes())
            # manmade, vegetation, driveable_surface, and a few points of the vehicle itself, which are ignored
            ids, labels = np.array([[28, 30, 24, 31], [14, 15, 10, -1]])[:, np.where(np.arange(800) < 20, 3, axis)]
            if is_key_frame:
                tables["sample"].append({"token": sample, "scene_token": f"of-{scene}"})
            if is_key_frame and version != "v1.0-test":
                save(folder / "lidarseg" / version / f"{token}_lidarseg.bin", ids.astype(np.uint8).tobytes())
            truths[token] = SimpleNamespace(xyz=points[:, :3], intensity=points[:, 3], labels=labels, pose=pose)
        for table, rows in tables.items():
            save(folder / version / f"{table}.json", json.dumps([rows[i] for i in rng.permutation(len(rows))]))
    return truths


def room(rng, side=12):
    """A floor, two walls, a table top and one more surface, as separate meshes. `parts` numbers them from 0."""
    u, v = np.indices((side, side)).reshape(2, -1) / (side - 1)
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].ravel()
    triangles = np.r_[np.c_[corner, corner + side, corner + 1], np.c_[corner + 1, corner + side, corner + side + 1]]
    (width, depth), (x, y, z) = rng.uniform(3, 4, 2), np.eye(3)
    # A corner, two edges, and the normal that the triangles' winding gives.
    surfaces = [
        ([0, 0, 0], width * x, depth * y, z),
        ([0, 0, 0.1], depth * y, 2.5 * z, x),
        ([0.1, 0, 0.1], 2.5 * z, width * x, y),
        ([1, 1, 0.7], x, y, z),
        ([2.5, 1, 1], 0.4 * z, 0.4 * y, -x),
    ]
    parts = np.repeat(np.arange(len(surfaces)), side * side)
    xyz = np.concatenate([start + np.outer(u, a) + np.outer(v, b) for start, a, b, _ in surfaces])
    return SimpleNamespace(
        xyz=xyz.round(3).astype(np.float32),
        colors=(40 * parts[:, None] + rng.integers(0, 96, xyz.shape)).astype(np.uint8),
        normals=np.array([surface[3] for surface in surfaces], np.float32)[parts],
        faces=np.concatenate([triangles + part * side * side for part in range(len(surfaces))]),
        parts=parts,
    )


def ply(xyz, colors, faces, ids=None):
    """A binary mesh, as ScanNet's are."""
    names = {"<f4": "float", "u1": "uchar", "<u2": "ushort"}
    fields = [(name, "<f4") for name in "xyz"] + [(name, "u1") for name in ("red", "green", "blue", "alpha")]
    columns = [*xyz.T, *colors.T, np.full(len(xyz), 255)]
    if ids is not None:
        fields, columns = [*fields, ("label", "<u2")], [*columns, ids]
    triangles = np.empty(len(faces), [("count", "u1"), ("vertices", "<i4", 3)])
    triangles["count"], triangles["vertices"] = 3, faces
    header = ["ply", "format binary_little_endian 1.0", "comment VCGLIB generated", f"element vertex {len(xyz)}"]
    header += [f"property {names[kind]} {name}" for name, kind in fields]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"]
    return "\n".join(header).encode() + np.rec.fromarrays(columns, fields).tobytes() + triangles.tobytes()


SCANNET_SCENES = {
    "train": ["scene0000_00", "scene0000_01", "scene0012_00"],
    "val": ["scene0011_01", "scene0568_00"],
    "test": ["scene0707_00"],
}


def write_scannet(folder, prepared=False):
    """The release, with both kinds of label file, or Pointcept's folders. The scenes come back by name."""
    rng, truths = np.random.default_rng(0), {}
    categories, ids, labels = ["floor", "wall", "wall", "office desk", "lamp"], [2, 1, 1, 14, 35], [1, 0, 0, 12, -1]
    for split, name in ((split, name) for split, names in SCANNET_SCENES.items() for name in names):
        truth = truths[name] = room(rng)
        segments = 1000 * truth.parts + np.arange(len(truth.parts)) % 9  # each part's last segment has no label
        truth.labels = np.where(segments % 1000 < 8, np.array(labels)[truth.parts], -1)
        if prepared:
            save_fields(folder / split / name, coord=truth.xyz, color=truth.colors, normal=truth.normals)
            save_fields(folder / split / name, **{} if split == "test" else {"segment20": truth.labels})
            continue
        scene = folder / ("scans_test" if split == "test" else "scans") / name
        save(scene / f"{name}_vh_clean_2.ply", ply(truth.xyz, truth.colors, truth.faces))
        if split != "test":
            stored = np.where(segments % 1000 < 8, np.array(ids)[truth.parts], 0)
            save(scene / f"{name}_vh_clean_2.labels.ply", ply(truth.xyz, 0 * truth.colors, truth.faces, stored))
            save(scene / f"{name}_vh_clean_2.0.010000.segs.json", json.dumps({"segIndices": segments.tolist()}))
            groups = [
                {"id": part, "objectId": part, "label": category, "segments": [1000 * part + k for k in range(8)]}
                for part, category in enumerate(categories)
            ]
            save(scene / f"{name}.aggregation.json", json.dumps({"segGroups": groups}))
            table = zip([3, 1, 1, 9, 1177], categories, ids, strict=True)
            rows = "".join(f"{own}\t{category}\tx\t{nyu40}\n" for own, category, nyu40 in table)
            save(folder / "scannetv2-labels.combined.tsv", "id\traw_category\tcategory\tnyu40id\n" + rows)
    return truths


def write_s3dis(folder, prepared=False):
    """A room in each area and two in Area 5, as released or as Pointcept's folders. They come back by path."""
    rng, truths = np.random.default_rng(0), {}
    objects, labels = ["floor_1", "wall_10", "wall_2", "table_1", "stairs_1"], np.array([1, 2, 2, 7, 12])
    for name in [f"Area_{area}/office_1" for area in range(1, 7)] + ["Area_5/hallway_6"]:
        made = room(rng)
        order = np.argsort(np.array(objects)[made.parts], kind="stable")
        truth = truths[name] = SimpleNamespace(
            xyz=made.xyz[order],
            colors=made.colors[order],
            normals=made.normals[order],
            labels=labels[made.parts[order]],
        )
        if prepared:
            segment = truth.labels.astype(np.int16)[:, None]
            save_fields(folder / name, coord=truth.xyz, color=truth.colors, normal=truth.normals, segment=segment)
            continue
        lines = np.array(
            [f"{x:.3f} {y:.3f} {z:.3f} {r:g} {g:g} {b:g}\n" for x, y, z, r, g, b in np.c_[made.xyz, made.colors]]
        )
        save(folder / name.partition("/")[0] / f"{name[:6]}_alignmentAngle.txt", "office_1 0\n")
        for part, stem in enumerate(objects):
            save(folder / name / "Annotations" / f"{stem}.txt", "".join(lines[made.parts == part]))
    return truths
