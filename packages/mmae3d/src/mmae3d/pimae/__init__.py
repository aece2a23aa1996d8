"""PiMAE: masked-autoencoder pre-training on paired point clouds and images."""
