"""The figure of a network matches its model, and no label overlaps another or is clipped."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from matplotlib.legend import Legend
from matplotlib.patches import Circle, FancyArrowPatch
from scipy import sparse
from scipy.spatial import KDTree

from penising_nb import IsingModel, graphs
from penising_nb._model.network import Network
from penising_nb.plots import plot_couplings, plot_network, plot_networks, shared_layout

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def make_questionnaire_model(d, stem="How often in the past two weeks were you bothered by problem"):
    couplings = graphs.random_graph(d, 3 * d // 2, (0.2, 0.6), signed=True, random_state=d).couplings
    return IsingModel(couplings, names=[f"{stem} {j}" for j in range(d)])


def find_nearest(points, queries):
    return KDTree(points).query(queries)[1]


def list_texts(figure):
    legend_texts = [text for legend in figure.findobj(Legend) for text in legend.get_texts()]
    return [*legend_texts, *(text for ax in figure.axes for text in ax.texts)]


def assert_legible(figure, format="png", dpi=100, min_font_size=5):
    "Measure the boxes as they are while the file is written, since each format has its own metrics."
    measurements = []

    def measure_boxes(event):
        measurements.append(
            (figure.bbox.frozen(), [text.get_window_extent(event.renderer) for text in list_texts(figure)])
        )

    connection = figure.canvas.mpl_connect("draw_event", measure_boxes)
    figure.savefig(io.BytesIO(), format=format, dpi=dpi)
    figure.canvas.mpl_disconnect(connection)
    page, boxes = measurements[-1]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)
    assert min(text.get_fontsize() for text in list_texts(figure)) >= min_font_size


@pytest.mark.parametrize("d", [16, 50, 100])
@pytest.mark.parametrize(
    "stem", ["Trouble with task", "How often in the past two weeks were you bothered by problem"]
)
def test_long_names_are_complete_and_do_not_overlap(d, stem):
    model = make_questionnaire_model(d, stem)
    figure = plot_network(model).figure
    for format, dpi in ("png", 85), ("png", 200), ("svg", 72), ("pdf", 72):
        assert_legible(figure, format, dpi, min_font_size=6)
    rendered = {re.sub(r"^\d+ ", "", " ".join(text.get_text().split())) for text in list_texts(figure)}
    assert rendered >= set(model.names)


@pytest.mark.parametrize("d", [16, 50, 100])
@pytest.mark.parametrize("layout", ["spring", "circle", "groups"])
def test_labels_do_not_overlap_with_groups_and_rings(d, layout):
    model = make_questionnaire_model(d, "Trouble with task")
    rings = pd.Series(np.linspace(0, 1, d), model.names)
    ax = plot_network(model, layout, groups=np.arange(d) % 4, rings=rings, minimum=0.25)
    assert_legible(ax.figure, min_font_size=3)


def test_labels_fit_supplied_axes_and_panels():
    model = make_questionnaire_model(30)
    figure, axes = plt.subplots(1, 2, figsize=(12, 9), layout="constrained")
    plot_network(model, ax=axes[0])
    plot_network(make_questionnaire_model(60, "Trouble with task"), ax=axes[1])
    assert_legible(figure)
    assert len(axes[1].texts) == 60
    with pytest.warns(UserWarning, match="too small for a legend of 30 names"):
        plot_network(model, ax=plt.subplots(figsize=(3, 3))[1])
    assert_legible(plot_networks(dict.fromkeys("abcd", model))[0].figure)


def test_lines_show_each_sign_and_size_on_one_scale():
    models = [
        graphs.random_graph(8, 10, (0.1, max_coupling), signed=True, random_state=1)
        for max_coupling in (0.4, 1)
    ]
    layout, sizes, widths = shared_layout(*models), [], []
    points = list(layout.positions.values())
    for ax, model in zip(plot_networks(dict(zip("ab", models))), models):
        lines = ax.collections[0]
        theta = np.array(
            [model.couplings[tuple(find_nearest(points, line[[0, -1]]))] for line in lines.get_segments()]
        )
        assert np.count_nonzero(theta) == model.n_edges
        assert [dashes is None for _, dashes in lines.get_linestyles()] == list(theta > 0)
        assert [blue > red for red, _, blue, _ in lines.get_colors()] == list(theta > 0)
        sizes, widths = [*sizes, *np.abs(theta)], [*widths, *lines.get_linewidths()]
    assert np.corrcoef(sizes, widths)[0, 1] > 1 - 1e-9


def test_a_fixed_maximum_gives_a_coupling_one_width_in_any_figure():
    weak = IsingModel([[0, 0.3, 0], [0.3, 0, 0], [0, 0, 0]])
    mixed = IsingModel([[0, 0.3, 0], [0.3, 0, 0.9], [0, 0.9, 0]])
    widths = [plot_network(model, maximum=1).collections[0].get_linewidths()[0] for model in (weak, mixed)]
    assert widths[0] == widths[1] < plot_network(weak).collections[0].get_linewidths()[0]


def test_legend_lists_labels_groups_levels_and_markers():
    levels = [("coffee", "tea"), (0, 1), (0, 1)]
    model = IsingModel(graphs.chain(3, 1).couplings, names=list("abc"), levels=levels, bounded=[("a", "b")])
    ax = plot_network(model, labels={"a": "A1"}, groups={"diet": ["a"], "$x$": ["b", "c"]})
    rendered = {text.get_text() for text in list_texts(ax.figure)}
    assert rendered >= {"A1", "A1  a = tea", "3  c", "diet", "$x$", "size only bounded"}
    shapes, fills = ax.collections[1].get_paths(), ax.collections[1].get_facecolors()
    assert len(shapes[0]) != len(shapes[1]) == len(shapes[2]) and (fills[0] != fills[1]).any()
    assert ax.lines[0].get_xydata().tolist() == [ax.collections[1].get_offsets()[:2].mean(axis=0).tolist()]


def test_common_plus_level_is_listed_once():
    ax = plot_network(IsingModel(np.zeros((2, 2)), levels=[(1, 2), (1, 2)]))
    assert {text.get_text() for text in list_texts(ax.figure)} == {"x0", "x1", "+1 is the level 2"}


@pytest.mark.parametrize("labels", ["auto", "names"])
def test_names_with_long_common_prefix_stay_distinct(labels):
    names = ["q" * 99 + "a", "q" * 99 + "b", "q" * 80 + "a" + "q" * 80, "q" * 80 + "b" + "q" * 80]
    figure = plot_network(IsingModel(np.zeros((4, 4)), names=names), labels=labels).figure
    assert len({re.sub(r"[\d\s]", "", text.get_text()) for text in list_texts(figure)} - {""}) == 4


def test_edge_case_models_are_drawn():
    model = IsingModel(np.zeros((3, 3)), names=["$x_1$", r"$\nosuchcommand$", "=1+1"])
    empty = plot_network(model)
    assert_legible(empty.figure)
    assert [text.get_text() for text in empty.texts] == model.names and empty.get_legend() is None
    assert_legible(plot_network(IsingModel([[0]])).figure)
    ax = plot_network(graphs.chain(2, -0.5), {"x0": (0, 0), "x1": (3, 4)})
    assert ax.collections[0].get_segments()[0].tolist() == [[0, 0], [3, 4]]
    assert not plot_network(graphs.chain(200, 0.5)).texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "nonsense"}, "'spring', 'circle', 'groups', not 'nonsense'"),
        ({"layout": 3}, "dict of positions"),
        ({"layout": {"x0": (0, 0)}}, "no position for 'x1'"),
        ({"layout": {"x0": (0, 0), "x1": (0, np.nan)}}, "finite"),
        ({"groups": {"x0": "a"}}, "'x1'"),
        ({"labels": "short"}, "'auto', 'names', 'numbers'"),
        ({"labels": {"x7": "A"}}, "'x7'"),
        ({"rings": [0.5, 0.5]}, "Series or a dict"),
        ({"rings": {"x0": 50, "x1": 60}}, "at most 1"),
        ({"maximum": 0}, "above 0"),
        ({"width": -1}, "`width` must be"),
        ({"font_size": "large"}, "`font_size` must be"),
        ({"node_colors": "no colour"}, "node_colors must be"),
        ({"node_colors": {"x7": "red"}}, "not variables: 'x7'"),
        ({"edge_colors": "rb"}, "two matplotlib colours"),
    ],
)
def test_invalid_options_raise_before_drawing(options, message):
    with pytest.raises(ValueError, match=message):
        plot_network(graphs.chain(2, 0.5), **options)
    assert not plt.get_fignums()


def test_three_wide_panels_do_not_share_a_row():
    names = [f"Trouble falling or staying asleep {j}" for j in range(16)]
    model = IsingModel(graphs.chain(16, 0.5).couplings, names=names)
    assert plot_networks(dict.fromkeys("abc", model))[0].figure.get_figwidth() <= 15


def test_network_and_its_model_give_the_same_figure():
    model = graphs.random_graph(8, 10, (0.2, 0.6), signed=True, random_state=0)
    pixels = []
    for source in model, Network.from_model(model):
        canvas = plot_network(source).figure.canvas
        canvas.draw()
        pixels.append(bytes(canvas.buffer_rgba()))
    assert pixels[0] == pixels[1]


def test_directed_edges_are_drawn_from_source_to_target():
    weights = np.array([[0.9, 0], [-0.4, 0]])
    network = Network(["a", "b"], sparse.csr_array(weights), directed=True)
    arrow, loop = plot_network(network, {"a": (0, 0), "b": (1, 0)}).patches
    assert isinstance(arrow, FancyArrowPatch) and isinstance(loop, Circle) and loop.center[0] == 0
    tail, head = arrow.get_path().vertices[[0, -2], 0]
    assert head < 0.5 < tail
    assert shared_layout(network).strongest == 0.9
    np.testing.assert_array_equal(plot_couplings(network).images[0].get_array(), weights)


def measure_diameter(collection):
    return np.sqrt(collection.get_sizes()[0])


def test_sizes_and_colors_are_as_requested():
    ax = plot_network(
        graphs.random_graph(8, 10, (0.2, 0.6), signed=True, random_state=0),
        groups=list("aaaabbbb"),
        node_size=25,
        font_size=11,
        node_colors={"b": "navy"},
        edge_colors=("green", "red"),
    )
    lines, nodes = ax.collections
    assert measure_diameter(nodes) == 25 and {text.get_fontsize() for text in list_texts(ax.figure)} == {11}
    assert [to_hex(fill) == "#000080" for fill in nodes.get_facecolors()] == 4 * [False] + 4 * [True]
    assert [text.get_color() for text in ax.texts] == 4 * ["black"] + 4 * ["white"]
    expected_colors = ["#008000" if dashes is None else "#ff0000" for _, dashes in lines.get_linestyles()]
    assert list(map(to_hex, lines.get_colors())) == expected_colors and len(set(expected_colors)) == 2


@pytest.mark.parametrize(("d", "min_font_size"), [(16, 6), (42, 6), (100, 4)])
def test_figure_is_legible_at_column_width(d, min_font_size):
    ax = plot_network(make_questionnaire_model(d, "Trouble with task"), width=3.5)
    assert ax.figure.get_figwidth() == 3.5
    assert_legible(ax.figure, "pdf", 72, min_font_size)
    centers = ax.transData.transform(ax.collections[1].get_offsets()) / ax.figure.dpi
    assert np.ptp(centers[:, 0]) > 2.4


def test_panels_share_the_requested_width():
    models = dict.fromkeys("abc", graphs.chain(5, 0.5))
    assert [plot_networks(models, width=width)[0].figure.get_figwidth() for width in (3, 7.2)] == [3, 7.2]


def test_rings_are_legible_at_42_nodes():
    model = make_questionnaire_model(42, "Task")
    ax = plot_network(model, rings=pd.Series(0.7, model.names))
    assert (measure_diameter(ax.collections[2]) - measure_diameter(ax.collections[1])) / 2 > 2.5


@pytest.mark.parametrize(("d", "layout"), [(16, "spring"), (42, "spring"), (30, "circle")])
def test_edges_do_not_pass_under_other_nodes(d, layout):
    ax = plot_network(make_questionnaire_model(d, "Task"), layout)
    ax.figure.canvas.draw()
    centers = ax.transData.transform(ax.collections[1].get_offsets())
    radius = measure_diameter(ax.collections[1]) / 2 * ax.figure.dpi / 72
    for line in map(ax.transData.transform, ax.collections[0].get_segments()):
        samples = np.linspace(line[:-1], line[1:], 200).reshape(-1, 2)
        assert (KDTree(samples).query(centers)[0] < radius).sum() == 2


def test_edge_curves_around_a_collinear_node():
    positions = {"x0": (0, 0), "x1": (1, 0), "x2": (2, 0)}
    lines = plot_network(graphs.clique(3, 0.5), positions).collections[0].get_segments()
    assert [line[:, 1].any() for line in lines] == [np.ptp(line[:, 0]) > 1.5 for line in lines]


def test_pdf_has_no_type_3_font():
    model = graphs.chain(4, 0.5)
    for ax in plot_network(model), plot_couplings(model):
        ax.figure.savefig(pdf := io.BytesIO(), format="pdf")
        assert b"/Type3" not in pdf.getvalue() and b"/FontFile2" in pdf.getvalue()
