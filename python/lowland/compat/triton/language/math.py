from lowland.language.math import *
