"""Web access for the web tools. Every connection is checked against `AddressRule`."""
