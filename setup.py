"""Hands the metadata in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
extra_names = "dask", "xlsx", "xls", "spss", "r", "arrow", "dev"
extras = {name: settings[f"{name}_requirements"].split() for name in extra_names}
extras["dev"] = [requirement for requirements in extras.values() for requirement in requirements]

setup(
    version=settings["version"],
    author=settings["author"],
    license_expression=settings["license"],
    keywords=settings["keywords"].split(),
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["penising_nb*"]),
    package_data={"penising_nb": ["data/*", "templates/*", "py.typed"]},
    install_requires=settings["requirements"].split(),
    extras_require=extras,
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["penising_nb=penising_nb._modidx:d"],
    },
)
