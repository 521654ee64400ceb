from lowland.tools.viewer import parse, print_tree
