"""What every part leans on: settings, devices, progress and compiling."""
