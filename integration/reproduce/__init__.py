"""Reproduces results: each recipe's quality floor, the published tables, and the papers' claims in small."""
