"""What is known of operators: their schemas, semantic changes and traits."""
