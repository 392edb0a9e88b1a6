"""Earlier runs, and the regression gate that reads them."""
