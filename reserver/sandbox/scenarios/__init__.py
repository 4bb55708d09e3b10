"""The experiments behind `reserver demo`: one disruption on full nodes, met in several ways and measured."""
