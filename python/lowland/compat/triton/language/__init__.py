from lowland.language import *

from . import core, extra, math, random, standard
