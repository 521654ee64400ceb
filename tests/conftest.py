import lowland

from .requirements import require

lowland.activate()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        require(*mark.args)
