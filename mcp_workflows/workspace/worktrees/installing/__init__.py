"""Installing a commit's own dependencies, where those of the main checkout are not the ones it asks for."""
