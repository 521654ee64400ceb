from lowland.language.random import *
