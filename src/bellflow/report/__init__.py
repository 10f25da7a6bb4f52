"""report.html and other figures, drawn from measurements."""
