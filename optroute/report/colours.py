"""The colours that all plots share."""

INK, GREY, PALE, GREEN, RED, AMBER, BLUE = "#1c2530", "#7b8794", "#c3cbd5", "#0b8465", "#cc4536", "#d99114", "#3572c6"
SERIES = (GREEN, BLUE, AMBER, "#9255c2", GREY, RED, "#22a8c4", "#d264a1", "#7a5a3a", INK)
