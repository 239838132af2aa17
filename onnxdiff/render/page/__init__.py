"""The data that the HTML page's scripts show."""
