from case import all_cases


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run one case for each operator")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = all_cases(metafunc.config.getoption("--quick"))
        metafunc.parametrize("case", cases.values(), ids=cases.keys())
