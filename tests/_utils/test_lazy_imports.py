import outlierbox as ob


def test_dir_lists_lazy_attributes():
    assert set(ob.__all__) <= set(dir(ob))


def test_unknown_attribute_raises_attribute_error():
    assert not hasattr(ob, "Bx")
