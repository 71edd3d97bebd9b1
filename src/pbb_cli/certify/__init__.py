"""Monte Carlo estimates of the empirical risk, and the certificate built from them."""
