"""Values, nodes with nested control flow, and the builder that makes them."""
