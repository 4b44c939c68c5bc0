from importlib.resources import files

from playwright.sync_api import expect

MUTATOR = """
class Double(relay.ExprMutator):
    def visit_call(self, call):
        made = super().visit_call(call)
        if call.op.name != "nn.relu":
            return made
        print("<b>doubling</b>")
        return made + made

def broken(mod):
    raise ValueError("not today")
"""


def pick(widget, name):
    widget.pane.get_by_role("cell", name=name, exact=True).first.click()
    expect(widget.root.locator(".rx-banner")).to_contain_text(f"After {name}")


def test_the_timeline_takes_the_selection_along(lab):
    widget = lab.show("ex = rx.explore(*models.small_cnn()); ex")
    widget.open("Passes")
    widget.select("%4")
    expect(widget.pane).to_contain_text("changed the module")
    expect(widget.pane).not_to_contain_text("RemoveUnusedFunctions")

    widget.root.get_by_role("slider", name="Pass").press("ArrowRight")
    expect(widget.pane).to_contain_text("SimplifyInference took")
    widget.expect_selected(lab.value("ex.follow('%4', 'SimplifyInference')[0]"))
    expect(widget.graph.locator("[data-mark=added]").first).to_be_attached()
    widget.button("Before").click()
    expect(widget.graph.locator("[data-mark=removed]").first).to_be_attached()
    widget.expect_selected("%4")

    widget.pane.get_by_role("button", name="Text", exact=True).click()
    expect(widget.pane.locator("[data-mark=removed]").first).to_contain_text("nn.batch_norm")
    expect(widget.pane.locator("[data-mark=added]", has_text="sqrt")).to_have_count(2)
    widget.button("Changes").click()
    expect(widget.pane.get_by_role("table")).to_contain_text("nn.batch_norm(")
    widget.pane.get_by_role("button", name="Passes", exact=True).click()

    pick(widget, "FuseOps")
    expect(widget.header).to_contain_text("nn.contrib_conv2d_NCHWc")
    widget.button("Back to the module").click()
    widget.expect_selected("%4")
    widget.pane.get_by_role("checkbox").check()
    expect(widget.pane).to_contain_text("RemoveUnusedFunctions")


def test_a_pass_is_switched_off_and_on(lab):
    widget = lab.show("ex = rx.explore(*models.mlp()); ex")
    widget.open("Passes")
    pick(widget, "AlterOpLayout")
    widget.button("Switch off").click()
    expect(widget.status).to_contain_text("built in")
    assert lab.value("ex.options.disabled_pass") == ["AlterOpLayout"]
    assert "dense_pack" not in lab.value("' '.join(ex.plan.kernels)")
    widget.button("Switch AlterOpLayout on").click()
    expect(widget.pane.get_by_role("cell", name="AlterOpLayout")).to_be_visible()
    assert lab.value("ex.options.disabled_pass") == []


def test_the_notebooks_passes_and_a_plugin_are_applied(lab):
    lab.python(MUTATOR)
    widget = lab.show("ex = rx.explore(*models.mlp()); ex")
    widget.open("Passes")
    widget.button("Apply a pass").click()
    menu = widget.pane.get_by_role("combobox")
    menu.select_option("broken")
    widget.button("Apply").click()
    expect(widget.pane).to_contain_text("ValueError: not today")
    menu.select_option("Double")
    widget.button("Apply").click()
    expect(widget.pane).to_contain_text("<b>doubling</b>")
    expect(widget.pane.get_by_role("table")).to_contain_text("add(%2, %2)")
    assert lab.value("list(ex.history.call)") == ["ex.apply(Double)"]

    source = files("relay_explorer") / "examples" / "swap_op.cc"
    widget.pane.get_by_label("Source or library").fill(str(source))
    widget.pane.get_by_label("Global function").fill("example.SwapOp")
    widget.button("Load and apply").click()
    expect(widget.pane).to_contain_text("SwapOp: 1 x nn.relu -> tanh")
    expect(widget.graph).to_contain_text("tanh")


def test_the_pass_configuration_is_typed_in(lab):
    widget = lab.show("ex = rx.explore(*models.mlp()); ex")
    widget.open("Passes")
    widget.button("Configure").click()
    field = widget.pane.get_by_label("Config", exact=True)
    field.fill("relay.FuseOps.depth=1")
    field.press("Enter")
    expect(widget.alert).to_contain_text("TVM refuses the pass configuration")
    assert lab.value("dict(ex.options.config)") == {}
    field.fill("relay.FuseOps.max_depth=1")
    field.press("Enter")
    expect(widget.status).to_contain_text("built in")
    assert lab.value("max(map(len, ex.steps.nodes))") == 1
