from tbe import common
