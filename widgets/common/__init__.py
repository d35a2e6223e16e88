"""What several pages share: layouts, text, controls, dialogs and the theme."""
