"""The exact search of a finite set: a scan, and the screens and the shortlist that spare it rows."""
