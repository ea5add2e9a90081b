"""From a recipe to an example: populations draw a scene, and a renderer renders and observes it."""
