"""What people see of the fleet, all of it made from the public JSON topics."""
