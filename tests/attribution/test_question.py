import pickle

from heedmap import InputError, Question

UNITS = Question("Which unit?", "value_units", {"Molar": {"Urea N": "mmol/L"}, "US": "US"}, "--value-units")


def test_the_message_gives_each_choice_as_a_keyword_and_as_a_flag():
    assert isinstance(UNITS, InputError)
    assert str(UNITS) == (
        """Which unit? Pass value_units={"Urea N": "mmol/L"} (--value-units 'Urea N=mmol/L') for “Molar”; """
        'or value_units="US" (--value-units US).'
    )
    assert "header=False (--no-header)" in str(Question("Is it?", "header", {"No": False}, "--header"))


def test_the_flag_is_named_for_free_text_and_for_a_setting():
    assert str(Question("No pair.", "text_pair", {}, "--text-pair")) == "No pair. Pass text_pair= (--text-pair)."
    assert "contrast=781 (--set contrast=781)" in str(Question("Which?", "contrast", {"It": 781}, "--set"))


def test_an_answer_adds_to_a_dict_and_leaves_other_arguments_alone():
    given = {"sheet": "Labs", "value_units": {"Glucose": "mg/dL"}}
    assert UNITS.answered(given, "Molar") == {"sheet": "Labs", "value_units": {"Glucose": "mg/dL", "Urea N": "mmol/L"}}
    assert given["value_units"] == {"Glucose": "mg/dL"}


def test_a_question_comes_back_whole_from_another_process():
    assert vars(pickle.loads(pickle.dumps(UNITS))) == vars(UNITS)
