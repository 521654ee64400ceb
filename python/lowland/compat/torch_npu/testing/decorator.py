from lowland.testing.parameters import Dtypes, Formats, instantiate_tests
