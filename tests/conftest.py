"""The order of the tests."""


def pytest_collection_modifyitems(items):
    "Run the bounds test first. It compiles kernels of its own while the other worker fills the shared cache."
    items.sort(key=lambda item: item.path.name != "test_bounds.py")
