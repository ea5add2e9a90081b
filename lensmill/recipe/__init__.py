"""What a user may ask for: the schema of a recipe, its loading, and the built-in ones."""
