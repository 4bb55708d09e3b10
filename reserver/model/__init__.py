"""Values: quantities, frozen records, annotation policy and settings. Imports nothing else of reserver's."""
