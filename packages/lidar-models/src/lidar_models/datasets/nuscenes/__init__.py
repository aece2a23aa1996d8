"""nuScenes: detection and lidarseg."""
