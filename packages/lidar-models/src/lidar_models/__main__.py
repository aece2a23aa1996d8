from lidar_models.cli import main

main()
