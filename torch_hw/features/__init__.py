"""What is learned of the columns of training rows: statistics, fills and scaling. And kernels."""
