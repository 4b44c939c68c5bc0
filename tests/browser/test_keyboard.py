"""The widget with the keyboard alone, beside a second explorer."""

from playwright.sync_api import expect


def test_keys_edit_one_explorer_and_lead_back_to_the_notebook(lab):
    other = lab.show("other = rx.explore(*models.mlp()); other")
    view, press = lab.show("ex = rx.explore(*models.mlp()); ex"), lab.page.keyboard.press
    view.root.evaluate("(root) => root.closest('.jp-WindowedPanel-outer').scrollBy(0, -400)")
    expect(view.status).not_to_be_in_viewport()
    view.root.get_by_label("Target").evaluate("(field) => field.focus({preventScroll: true})")
    press("Tab")
    expect(view.status).to_be_in_viewport()
    view.open("Node")
    view.select("%2")
    press("[")
    expect(view.root.get_by_role("tab").last).to_have_attribute("aria-selected", "true")
    press("]")
    expect(view.root.get_by_role("tab").first).to_have_attribute("aria-selected", "true")
    press("Delete")
    expect(view.node("%2")).to_have_count(0)
    expect(other.node("%2")).to_have_count(1)
    assert lab.value("len(ex.history), len(other.history)") == [1, 0]

    expect(view.button("Undo")).to_be_enabled()
    view.button("Undo").press("Enter")
    expect(view.button("Undo")).to_be_disabled()
    expect(view.graph).to_be_focused()

    press("Control+s")
    lab.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    press("Escape")
    view.expect_selected("")
    press("Escape")
    cells = lab.page.locator(".jp-Cell")
    expect(cells.last).to_be_focused()
    other.graph.press("Shift+Enter")
    lab.page.wait_for_function("jupyterapp.shell.currentWidget.content.activeCellIndex > 0")
    expect(cells.last).to_be_focused()
