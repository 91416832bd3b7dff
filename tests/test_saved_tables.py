"""Tables as people save them: the same model as from a clean file, or a message."""

import csv
import gzip
import unicodedata

import pandas as pd
import pytest

from aangel import InputError
from aangel.api import Training
from aangel.data.delimited import DelimitedFile
from tests.planted_table import visits

FRAME = visits(300)[0].rename(columns={"views": "page views"})
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def written(**settings):
    return FRAME.to_csv(index=False, **settings)


def with_prices(form, **settings):
    return FRAME.assign(price=FRAME.price.map(form)).to_csv(index=False, **settings)


def german(price):
    return f"{price:,.2f} €".translate(str.maketrans(".,", ",."))


def fit(path, **options):
    return Training("logistic", path, threads=2, **options).wait()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "data").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


@pytest.fixture(scope="module")
def clean():
    return fit(FRAME)


SAME = {
    "semicolons and decimal commas": written(sep=";", decimal=","),
    "quoted decimal commas": written(decimal=","),
    "thousands points": with_prices(german, sep=";", decimal=","),
    "accountants' numbers": with_prices(lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}"),
    "tabs": written(sep="\t"),
    "bars": written(sep="|"),
    "byte-order mark and CRLF": "\ufeff" + written(lineterminator="\r\n"),
    "CR alone": written(lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "no final newline": CLEAN.rstrip(),
    "blank rows": f"\n{HEADER}\n\n,,\n  \n{BODY},,,,,,\n\n",
    "title": f'"Visits, 2026"\nExported:,today\n\n{CLEAN}',
    "padded title": f"Visits,,,,,,\n,,,,,,\n{CLEAN}",
    "sep line": "sep=;\n" + written(sep=";"),
    "other names": f" Time ,CITY,Price,Page_Views,rating,member,Label\n{BODY}",
    "spaces after commas": written(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "row numbers": FRAME.to_csv(),
    "R's row names": FRAME.to_csv(index_label=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "R's row names and tabs": FRAME.rename("row {}".format).to_csv(index_label=False, sep="\t"),
    "a delimiter at the end": FRAME.assign(**{"": ""}).to_csv(index=False),
    "joined files": FRAME[:100].to_csv(index=False) + "\ufeff" + FRAME[100:].to_csv(index=False),
    "words for missing": written(na_rep="NULL"),
    "day first": written(date_format="%d/%m/%Y %H:%M"),
    "month first": written(date_format="%m/%d/%Y %I:%M %p"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_model_and_predictions(saved, clean, form):
    path = saved(SAME[form])
    assert fit(path).predict_proba(FRAME) == pytest.approx(clean.predict_proba(FRAME), abs=1e-6)
    assert clean.predict_proba(path) == pytest.approx(clean.predict_proba(FRAME), abs=1e-12)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_name(saved, clean, encoding):
    path = saved(CLEAN.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        fit(path)
    assert (fit(path, encoding=encoding).weights_ == clean.weights_).all()


@pytest.mark.parametrize(
    ("text", "message", "option", "same_as"),
    [
        ("x;label\n1,234;0\n7;1\n", 'line 2: "1,234" .* --decimal', {"decimal": "comma"}, "1.234"),
        ("x;label\n1.234;0\n7;1\n", 'line 2: "1.234" .* --decimal', {"decimal": "comma"}, "1234"),
        ('x,label\n"1,234",0\n7,1\n', 'line 2: "1,234" .* --decimal', {"decimal": "point"}, "1234"),
    ],
)
def test_a_doubtful_number(saved, text, message, option, same_as):
    with pytest.raises(InputError, match=message):
        fit(saved(text))
    model = fit(saved(text), **option)
    assert model.weights_ == fit(saved(f"x,label\n{same_as},0\n7,1\n")).weights_


def test_doubtful_dates_wait_for_a_clear_one(saved):
    doubtful = "day,label\n" + "01/02/2026,a\n03/02/2026,b\n" * 100_000
    with pytest.raises(InputError, match=r'line 2: "01/02/2026" .* --date-order'):
        fit(saved(doubtful))
    assert "day.month=3" in fit(saved(doubtful), date_order="mdy").feature_names_
    model = fit(saved(doubtful + "13/02/2026,a\n"))
    assert "day.day=3" in model.feature_names_
    assert model.predict([{"day": "03/02/2026"}]) == ["b"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("2026-01-01,x,1.5x,1,1,True,no", "expected a number in 'price', found \"1.5x\""),
        ("2026-01-01,x,inf,1,1,True,no", "expected a number within ±3.4e38 in 'price'"),
        ("soon,x,1.5,1,1,True,no", "expected a date in 'time', found \"soon\""),
        ("2026-01-01,x,1.5", "expected 7 cells, found 3"),
        ('2026-01-01,"x,1.5,1,1,True,no', "a quote opens and is not closed"),
        ("Total,,1.5,1,1,,", "this looks like a row of totals"),
    ],
)
def test_a_broken_row_is_named(saved, clean, last, message):
    text = f"Title\n\n{CLEAN}\n,,,,,,\n"
    for use in (fit, clean.predict):
        with pytest.raises(InputError) as refusal:
            use(saved(f"{text}{last}\n"))
        assert f"data, line {text.count(chr(10)) + 1}: {message}" in str(refusal.value)


def test_a_file_without_a_header_has_its_label_first(saved):
    model = fit(saved("cat,1.5,red\ndog,2.5,blue\n" * 20))
    assert model.classes_.tolist() == ["cat", "dog"] and model.data["rows"] == 40
    assert model.predict(saved("2.5,blue\n1.5,red\n")).tolist() == ["dog", "cat"]
    with pytest.raises(InputError, match="has 4 columns, which go by position"):
        model.predict(saved("1,2,3,4\n"))
    assert fit(saved("a,x\nb,y\na,x\n")).data["rows"] == 3
    assert fit(saved("1.5,cat\n2.5,dog\n"), label="column2").data["rows"] == 2


def test_a_header_of_numbers(saved):
    frame = pd.DataFrame([[0.5, 1.5, 0], [1.5, 0.5, 1]])
    assert fit(saved(frame.to_csv(index=False)), label="2").data["rows"] == 2
    years = saved("2024,2025,2026\n1,2,0\n3,4,1\n")
    assert fit(years, label="2026", header="yes").data["rows"] == 2


def test_limits(saved):
    with pytest.raises(InputError, match="more than the 100,000 columns"):
        fit(saved(("1," * 100_000 + "1\n") * 2))
    with pytest.raises(InputError, match="more than the 10,000 classes"):
        fit(saved("x,label\n" + "".join(f"1,class {number}\n" for number in range(10_001))))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "#a,1.5\nb,2.5\n" * 2,
        "\ufeff" + "#a,1.5\rb,2.5\r" * 2,
        "\ufeff#a,1.5\nb,2.5\n" * 2,
        '\ufeff"x","label"\n"p","#a"\n"q","b"\n' * 2,
        '\ufeff"x\n","label"\n"p","#a"\n"q","b"\n"p","#a"\n"q","b"\n',
        "#made today\n" + "#a,1.5\nb,2.5\n" * 2,
    ],
)
def test_marks_at_the_start_of_a_line_cost_no_row(saved, text, pack):
    model = fit(saved(pack(text.encode())))
    assert model.data["rows"] == 4 and model.classes_.tolist() == ["#a", "b"]


def test_a_cell_that_says_target_makes_no_header(saved):
    for rows in ("target,1.5\nother,2.5\n", "other,2.5\ntarget,1.5\n"):
        assert fit(saved(rows * 10)).data["rows"] == 20
    shops = saved("shop,x,bought\n" + "Aldi,1.5,0\nTarget,2.5,1\n" * 10)
    with pytest.raises(InputError, match=r"which column has the labels.* shop, x, bought"):
        fit(shops)
    assert fit(saved("a,y\n" + "p,y\nq,n\n" * 10), label="y").data["rows"] == 20


def test_a_row_of_words_is_no_header_if_training_had_none(saved):
    model = fit(saved("cat,red,big\ndog,blue,small\n" * 10))
    for header in ("", "column2,column3\n"):
        assert model.predict(saved(header + "red,big\nblue,small\n")).tolist() == ["cat", "dog"]
    model = fit(saved("cat,1.5\ndog,2.5\n" * 10))
    assert model.predict(saved("pet,size\ncat,1.5\n")).tolist() == ["cat"]


@pytest.mark.parametrize("rows_before", [0, 9000])
def test_backslashes_escape_only_within_quotes(saved, rows_before):
    rows = ["plain,1.5,1"] * rows_before + [r'"a \"b\", c\\",1.5,0', r"C:\dir\,\N,1"]
    names = set(fit(saved("\n".join(["x,y,label", *rows]))).feature_names_)
    assert {'x=a "b", c\\', "x=C:\\dir\\", "y is missing"} <= names


@pytest.mark.parametrize("threads", [1, 4])
def test_totals_are_told_from_a_category_in_any_share(saved, threads):
    rows = "x,y,label\ntotal,1,0\n" + "part,2,1\n" * 3
    model = Training("logistic", saved(rows + "total,3,1\n"), threads=threads).wait()
    assert model.data["rows"] == 5
    with pytest.raises(InputError, match="line 6: this looks like a row of totals"):
        Training("logistic", saved(rows + "Sum,7,3" + " " * 12 + "\n"), threads=threads).wait()


def test_a_doubtful_number_in_a_partition_folder(tmp_path):
    (folder := tmp_path / "country=NZ").mkdir()
    (folder / "part").write_text("x,label\n1.234,0\n2.5,1\n")
    same = pd.DataFrame({"x": [1.234, 2.5], "label": [0, 1], "country": "NZ"})
    assert (fit(tmp_path).weights_ == fit(same).weights_).all()


def test_a_float_in_a_record_has_no_thousands_mark(saved):
    model = fit(saved("x;label\n1,5;0\n7,5;1\n"), decimal="comma")
    expected = model.predict_proba([{"x": "1,234"}, {"x": ""}])
    assert model.predict_proba([{"x": 1.234}, {"x": None}]) == pytest.approx(expected)


def test_a_whole_frame_settles_its_notation():
    texts, numbers = ["1,5", "2.000"] * 10 + ["3.000"] * 20, [1.5, 2000] * 10 + [3000] * 20
    models = [fit(pd.DataFrame({"x": x, "label": [0, 1] * 20})) for x in (texts, numbers)]
    assert models[0].weights_ == models[1].weights_


def test_no_break_spaces_around_a_label(saved):
    model = fit(saved("x,label\n1,là\n2,oui\n3,oui \xa0\n4,\xa0oui\n"))
    assert model.classes_.tolist() == ["là", "oui"]


def test_a_duration_in_a_record_is_seconds():
    frame = pd.DataFrame({"wait": pd.to_timedelta([1.234, 50], unit="s"), "label": [0, 1]})
    model = fit(frame)
    assert (model.predict_proba(frame.to_dict("records")) == model.predict_proba(frame)).all()


@pytest.mark.parametrize("piece_bytes", [1, 9, 1 << 20])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("header", ["x,c\n", ""])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_row_of_empty_cells_gets_a_prediction(
    saved, monkeypatch, piece_bytes, pack, header, delimiter
):
    model = fit(saved("label,x,c\n0,1,a\n,,\n1,2,b\n"))
    assert model.data["rows"] == 2
    assert model.evaluate(saved("label,x,c\n0,1,a\n,,\n1,2,b\n"))["accuracy"] == 1
    monkeypatch.setattr(DelimitedFile.pieces, "__defaults__", (piece_bytes,))
    text = f"{header},\n1,a\n\n,\n,\r\n2,b\n,\n\n,".replace(",", delimiter)
    same = pd.DataFrame({"x": [None, 1, None, None, 2], "c": [None, "a", None, None, "b"]})
    found = model.decision_function(saved(pack(text.encode())))
    assert found == pytest.approx(model.decision_function(same))


def test_a_lone_empty_cell_gets_a_prediction(saved):
    model, frame = fit(saved("x,label\n1,0\n4,1\n")), pd.DataFrame({"x": [None, 1, None, 2, None]})
    path = saved(frame.to_csv(index=False).replace("1.0\n", "1.0\n\n  \n"))
    assert model.decision_function(path) == pytest.approx(model.decision_function(frame))


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("later", ['he said "no" twice', '"Poor', '"Poor" fit', "no quote"])
def test_a_stray_quote_swallows_no_rows(saved, threads, later):
    notes = ["fine"] * 60
    notes[8], notes[48] = '"Great', later
    rows = [f"{row % 2}\t{note}\n" for row, note in enumerate(notes)]
    path = saved("".join(["label\tnote\n", *rows, "\t\n"]))
    with pytest.raises(InputError, match=r"line 10: a quote opens .* --quotes no"):
        Training("logistic", path, threads=threads).wait()
    model = Training("logistic", path, threads=threads, quotes="no").wait()
    assert model.data["rows"] == 60
    assert set(model.feature_names_) == {f"note={note}" for note in notes}
    expected = model.predict_proba(pd.DataFrame({"note": notes}))
    assert model.predict_proba(path, quotes="no") == pytest.approx(expected)


def test_a_label_that_could_be_first_or_last(saved):
    frame = pd.DataFrame({"x": [0, 1, 0, 1, 1], "k": [1, 3, 2, 5, 4], "y": [0, 1, 0, 1, 0]})
    model = fit(frame, label="y")
    for order, label in (("yxk", "column1"), ("xky", "column3")):
        path = saved(frame[list(order)].to_csv(index=False, header=False))
        for use in (model.predict, model.evaluate, lambda data: fit(data, init_model=model)):
            with pytest.raises(InputError, match=r"no header.* --label column1 or --label column3"):
                use(path)
        assert model.evaluate(path, label=label) == model.evaluate(frame)
        assert (model.predict_proba(path, label=label) == model.predict_proba(frame)).all()
    path = saved(frame[["x", "k"]].to_csv(index=False, header=False))
    assert (model.predict_proba(path) == model.predict_proba(frame)).all()


@pytest.mark.parametrize(
    "rows", ["1,0,\n2,1,\n3,1,\n", "1,0,5\n1,1,6\n2,1,7\n", "0.5,0,5\n1.5,1,6\n2.5,1,7\n"]
)
def test_longer_rows_without_row_names_are_not_shifted(saved, rows):
    with pytest.raises(InputError, match="line 1: expected 3 cells, found 2"):
        fit(saved("x,label\n" + rows))


def test_an_escaped_quote_beside_a_cell_that_ends_in_a_backslash(saved):
    rows = '1.5,"e\\"f,g",0\n2.5,back\\,1\n3.5,"",1\n' * 5
    model = fit(saved("x,c,label\n" + rows))
    assert model.data["rows"] == 15 and {'c=e"f,g', "c=back\\"} <= set(model.feature_names_)
