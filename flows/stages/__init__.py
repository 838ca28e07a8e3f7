"""The stages that flows share, each a few steps in their order."""
