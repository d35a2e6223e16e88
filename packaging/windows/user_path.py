"""user_path.py add|remove FOLDER: edits the user's PATH. NSIS would cut a value of over 1,024 characters."""

import sys


def edited(path: str, folder: str, wanted: bool) -> str:
    """Every other entry stays as it is written."""
    entries = path.split(";") if path else []
    others = [entry for entry in entries if entry.strip('"').rstrip("\\").casefold() != folder.casefold()]
    if not wanted:
        return ";".join(others)
    return path if others != entries else ";".join([*entries, folder])


if __name__ == "__main__":
    import winreg

    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
        try:
            before, kind = winreg.QueryValueEx(key, "Path")
        except FileNotFoundError:
            before, kind = "", winreg.REG_EXPAND_SZ
        after = edited(before, sys.argv[2], sys.argv[1] == "add")
        if after:
            winreg.SetValueEx(key, "Path", 0, kind, after)
        elif before:
            winreg.DeleteValue(key, "Path")
