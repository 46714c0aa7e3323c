"""Redis over TLS. These need a hiredis that has it, so scripts/test-current runs them."""
