"""From a graph to a picture: cards and boxes, cut into segments that Graphviz lays out."""
