"""user_path.py add|remove FOLDER: edits the user's PATH. NSIS would cut a value of over 1,024 characters."""

import sys


def edited(path: str, folder: str, wanted: bool) -> str:
    """Return PATH with the folder added if it is `wanted`, or else removed. Other entries stay as they are written."""
    entries = path.split(";") if path else []
    others = [entry for entry in entries if entry.strip('"').rstrip("\\").casefold() != folder.casefold()]
    if not wanted:
        return ";".join(others)
    is_there_already = others != entries
    if is_there_already:
        return path
    return ";".join([*entries, folder])


if __name__ == "__main__":
    import winreg

    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
        try:
            before, kind = winreg.QueryValueEx(key, "Path")
        except FileNotFoundError:
            before = ""
            kind = winreg.REG_EXPAND_SZ
        after = edited(before, folder=sys.argv[2], wanted=sys.argv[1] == "add")
        if after:
            winreg.SetValueEx(key, "Path", 0, kind, after)
        elif before:
            winreg.DeleteValue(key, "Path")
