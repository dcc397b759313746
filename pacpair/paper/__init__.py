"""The experiments of Zhou, Lei and Kabán (2025). `pacpair reproduce` is their public face."""
