"""From an orthophoto to one polygon per installation."""
