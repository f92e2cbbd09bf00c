"""What a run leaves for its readers: tables, figures and pages."""
