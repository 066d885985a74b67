import pytest

from nestling.core.errors import InputError

JAY, TIT = "s3://bucket/set/a/jay 1.jpg", "s3://bucket/set/b/é+%20.PNG"


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na/jay 1.jpg,Blue Jay\nb/é+%20.PNG,Mésange\n",
        "\ufeffimage,label\r\n\r\na/jay 1.jpg,Blue Jay\r\n,\r\nb/é+%20.PNG,Mésange",
        "image,label\ra/jay 1.jpg,Blue Jay\rb/é+%20.PNG,Mésange\r",
        "sep=;\nCLASS;File Name;Score\nBlue Jay;a/jay 1.jpg;0,9\nMésange;b/é+%20.PNG;0,8\n",
        "Birds, spring survey\n\nimage\tlabel\na/jay 1.jpg\tBlue Jay\nb/é+%20.PNG\tMésange\n",
        'Labels,\n image , label \n a/jay 1.jpg , Blue Jay \n b/é+%20.PNG , "Mésange" \nTotal,2\n',
        "Survey,\na/jay 1.jpg,Blue Jay\nb/é+%20.PNG,Mésange\n",
        "Blue Jay|a\\jay 1.jpg\nMésange|.\\b\\é+%20.PNG\n",
        "foto;soort\na/jay 1.jpg;Blue Jay\nb/é+%20.PNG;Mésange\n",
        ",filename,path,class_id,class\n0,1.jpg,a/jay 1.jpg,0,Blue Jay\n1,2.jpg,b/é+%20.PNG,1,Mésange\n",
        'image,label,notes\na/jay 1.jpg,Blue Jay,"two\nlines"\nimage,label,notes\nb/é+%20.PNG,Mésange,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    examples = read(text, "Labels.CSV").examples
    assert [(example.uri, example.label) for example in examples] == [(JAY, "Blue Jay"), (TIT, "Mésange")]


def test_class_names_are_never_interpreted(read):
    names = ["007", "NA", "None", "1e3", "=1+1", "<b>", "TRUE", "Jay, Blue"]
    reading = read("".join(f'{at}.jpg,"{name}"\n' for at, name in enumerate(names)), "a.csv", blank="NA")
    assert [example.label for example in reading.examples] == names


def test_group_split_and_confirmation_columns(read):
    text = "image,Label,Group,SPLIT,human-annotated\na.jpg,x,p1,Val.,no\nb.jpg,x,,,\nc.jpg,x,p2,spare,yes\n"
    reading = read(text, "a.csv")
    assert [(e.group, e.split, e.confirmed) for e in reading.examples] == [
        ("p1", "validation", False),
        (None, None, True),
    ]
    assert reading.skipped[0].reason.startswith("the split 'spare' is not train, validation or test")


def test_a_split_column_needs_no_header(read):
    examples = read("TRAIN,a.jpg,cat\nTEST,b.jpg,dog\n", "a.csv").examples
    assert [(example.label, example.split) for example in examples] == [("cat", "train"), ("dog", "test")]


def test_a_column_is_chosen_by_name_or_number(read):
    assert read("image,group,site\na.jpg,cat,x\n", "a.csv", attribute="group").examples[0].group is None
    assert read("a.png  1.0  mono\nb.png  0.0  poly\n", "a.csv", attribute="2").classes == {
        "0.0": 1,
        "1.0": 1,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,species,site\na.jpg,cat,x\n", r"line 1: .*'species', 'site'\. Set labels\.attribute"),
        ("image,label,label\na.jpg,cat,dog\n", r"labels\.attribute"),
        ("a.jpg,cat\nb.jpg,Jay, Blue\n", r"labels\.attribute.*multi-label"),
        ("image,label\na.jpg,cat\nb.jpg,cat,dog\n", "line 3: .*more than the table's 2 columns"),
        ("image,class,xmin,ymin\na.jpg,cat,1,2\n", "bounding boxes, which is the wrong task"),
        ("image,mask\na.jpg,a.png\n", "masks, which is the wrong task"),
        ('a.jpg,cat\nb.jpg,"dog\nc.jpg,cat\n', "line 2: a quotation mark"),
        ("id,breed\n0a1b,pug\n", "no column names images"),
        ("a.jpg\nb.jpg\n", "no labels"),
        ("image,label\n", "is empty"),
        ("\n\n", "is empty"),
        ("a.jpg,x\nb.jpg,é\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.jpg,x\n".encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "a.csv")


def test_lst_files(read):
    reading = read("0\t1.000000\t2024 05/a.jpg\n1 10 b c.jpg\n\nnonsense\n", "train.lst")
    assert [(example.uri, example.label) for example in reading.examples] == [
        ("s3://bucket/set/2024 05/a.jpg", "1"),
        ("s3://bucket/set/b c.jpg", "10"),
    ]
    assert [skipped.line for skipped in reading.skipped] == [4]
    with pytest.raises(InputError, match=r"line 1: .*wrong task"):
        read("0\t2\t5\t0.1\ta.jpg\n", "train.lst")
    assert read("0\t1\t0\t1\ta.jpg\n", "train.lst").examples[0].tags == ("0", "2")
