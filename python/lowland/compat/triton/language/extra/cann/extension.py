from lowland.language.ascend import *
