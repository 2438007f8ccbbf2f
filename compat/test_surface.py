"""Every public name of each release still exists, and accepts the same arguments."""

from compat.versions import TODAY, Project, losses


def new_requirements(old, new, where=""):
    """Arguments that a caller could leave out, and now cannot. Removes the lists that it has compared."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return []
    added = set(new.pop("requires", ())) - set(old.pop("requires", ()))
    found = [f"{where} now requires {name}" for name in sorted(added)]
    return found + [
        each for key in old for each in new_requirements(old[key], new.get(key), f"{where}/{key}")
    ]


def breaks(old, new):
    return new_requirements(old, new) + losses(old, new)


def test_names_signatures_commands_and_flags(tmp_path, release):
    old, new = (Project(tmp_path).program(version, "surface") for version in (release, TODAY))
    assert old.pop("home") != new.pop("home")
    # The commands are read from --help, so a change in its layout must not leave nothing to compare.
    assert old["command line"]["commands"]["run"]["commands"]["start"]["takes"]["--wall"]["takes a value"]
    assert breaks(old, new) == []


def test_settings(project, release):
    settings = project.program(release, "list_settings")
    project.program(TODAY, "use_settings", settings)
    as_variables = Project(project.folder, **{name: value for name, value in settings.items() if value})
    as_variables.program(TODAY, "use_settings", {})


def test_the_arguments_of_built_in_tools(project, release):
    def tools_of(version):
        worker = project.worker(version)
        schemas = {tool["name"]: tool["parameters"] for tool in project.cli(version, "tools")}
        worker.stop()
        return {
            name: {"takes": dict.fromkeys(schema["properties"]), "requires": schema.get("required", [])}
            for name, schema in schemas.items()
        }

    assert breaks(tools_of(release), tools_of(TODAY)) == []
